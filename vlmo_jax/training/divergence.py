"""Finds a loss or a gradient that is not finite, and tells its likely cause."""

import math
from collections.abc import Collection, Mapping, Sequence

import jax
from jaxtyping import Array

from vlmo_jax.objectives.base import Objective
from vlmo_jax.objectives.loss import BUILT_IN

LOWER_THE_RATE = "learning_rate, or set optimizer.clip_norm in a new workdir."


class Diverged(ArithmeticError):
    """A step's loss or gradient is not finite, so the weights that it began with are suspect."""

    def __init__(self, step: int, metrics: Collection[str]) -> None:
        """`metrics` names those that are not finite."""
        self.step, self.metrics = step, metrics


def check_finite(step: int, metrics: Mapping[str, Array]) -> None:
    values = jax.device_get(metrics)
    if not_finite := [name for name, value in values.items() if not math.isfinite(value)]:
        raise Diverged(step, not_finite)


def diagnose(error: Diverged, objectives: Sequence[Objective]) -> tuple[str, str]:
    """What is not finite, and what to do about it."""
    failed = [each for each in objectives if each.name in error.metrics]
    # The gradient is that of the terms' sum, so any of them may have spoilt it.
    what, suspects = ("loss", failed) if failed else ("gradient", objectives)
    built_in = tuple(map(type, BUILT_IN))
    own = [each for each in suspects if type(each) not in built_in]
    blown_up = len(failed) > len(own)  # built-in losses fail only on bad weights
    if own and not blown_up:
        advice = "Look in its code for a missing label, a division by 0, or the log or root of 0."
        if error.step > 1:
            advice += f" Otherwise lower {LOWER_THE_RATE}"
        return f"The {what} of the objective {_names(own, 'or')}", advice
    advice = f"Lower {LOWER_THE_RATE}"
    if error.step == 1:
        advice = "No weight has changed yet, so check those that the run starts from."
    return f"The {what} of {_names(suspects, 'and' if failed else 'or')}", advice


def _names(objectives: Sequence[Objective], conjunction: str) -> str:
    return f" {conjunction} ".join(repr(each.name) for each in objectives)
