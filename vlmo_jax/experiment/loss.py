"""The objectives that a run's settings name."""

import re
from dataclasses import fields, replace
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import OptimizerConfig
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.similarity import LOGIT_BIAS
from vlmo_jax.objectives.base import Objective
from vlmo_jax.objectives.calibration import BiasError
from vlmo_jax.objectives.loss import BUILT_IN, LossConfig
from vlmo_jax.pipeline.feature import Feature

# What metrics.jsonl holds beside the terms.
LOGGED = {"step", "loss", "gradient_norm", "learning_rate", "temperature", "vl_temperature"}
LOGGED |= {"samples_per_second", "utilisation", "input_wait", BiasError.name}


def loss_config(settings: Settings) -> LossConfig:
    """`loss.NAME=WEIGHT` is shorthand for a built-in objective. A weight of 0 leaves one out."""
    built_in = [(settings.loss[each.name], _configured(each, settings)) for each in BUILT_IN]
    chosen = [(weight, each) for weight, each in (*built_in, *settings.objectives) if weight]
    taken = set(LOGGED)
    for _, objective in chosen:
        _check_form(objective, taken)
        taken.add(objective.name)
    return LossConfig(
        weights=tuple((objective.name, weight) for weight, objective in chosen),
        given=tuple(objective for _, objective in chosen),
        mask_duplicates=settings.negatives.mask_duplicates,
        accumulation=settings.accumulation or 1,
    )


def with_calibration(
    loss: LossConfig, model: ModelConfig, optimizer: OptimizerConfig
) -> LossConfig:
    """Also measures the error of a sigmoid head's bias, if that may move and no loss trains it."""
    trained = any("sigmoid" in each.standard_heads for each in loss.objectives)
    may_move = optimizer.learning_rate and LOGIT_BIAS not in optimizer.frozen
    if not model.logit_bias or trained or not may_move:
        return loss
    weights = *loss.weights, (BiasError.name, 0.0)
    return replace(loss, weights=weights, given=(*loss.given, BiasError()))


def _configured(objective: Any, settings: Settings) -> Objective:
    """Each field of a built-in objective is the config's group of that name."""
    groups = {field.name: getattr(settings, field.name) for field in fields(objective)}
    return replace(objective, **groups)


def _check_form(objective: Objective, taken: set[str]) -> None:
    kind, name = type(objective).__name__, getattr(objective, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name):
        raise UserError(f"{kind} needs a `name` of letters, digits and underscores, for the logs.")
    if name in taken:
        raise UserError(f"The name {name!r} is taken in this run's logs. Give {kind} another.")
    inputs = objective.inputs
    listed = isinstance(inputs, list | tuple) and all(isinstance(x, Feature) for x in inputs)
    if not listed or not inputs:
        raise UserError(f"{kind}.inputs must be a tuple of features, such as (Pictures(),).")
