"""The optimizer, with its schedule and parameter groups. A group is a pattern on a path."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.lora import LoraOptions, with_lora
from vlmo_jax.models.layers import FlatParams
from vlmo_jax.options import option

Factory = Callable[[optax.Schedule], optax.GradientTransformation]
Rate = float | Float[Array, ""]
T = TypeVar("T")

DECAYED = re.compile(r"(kernel|kernel/[ab]|words)$")  # /a and /b are LoRA's factors
SGD_MOMENTUM = 0.9


def _decayed(params: FlatParams) -> dict[str, bool]:
    return {path: bool(DECAYED.search(path)) for path in params}


def _like_adamw(make: Callable[..., T]) -> Callable[..., T]:
    return lambda schedule, options: make(
        schedule, b2=options.beta2, weight_decay=options.weight_decay, mask=_decayed
    )


# Each takes the schedule and the options. In all, weight decay is scaled by the learning rate.
OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adamw": _like_adamw(optax.adamw),
    "lion": _like_adamw(optax.lion),
    "lamb": _like_adamw(optax.lamb),
    "adafactor": lambda schedule, options: optax.chain(
        optax.scale_by_factored_rms(),
        optax.clip_by_block_rms(1.0),
        optax.add_decayed_weights(options.weight_decay, _decayed),
        optax.scale_by_learning_rate(schedule),
    ),
    "sgd": lambda schedule, options: optax.chain(
        optax.trace(SGD_MOMENTUM),
        optax.add_decayed_weights(options.weight_decay, _decayed),
        optax.scale_by_learning_rate(schedule),
    ),
}


@dataclass(frozen=True, kw_only=True)
class OptimizerOptions:
    """The keys `optimizer.*`."""

    name: str = option("adamw", choices=OPTIMIZERS)
    factory: Factory | None = field(default=None, metadata={"code": True})  # in place of `name`
    warmup: float = option(0.1, high=1)  # as a share of the run
    decay: str = option("linear", choices=("linear", "cosine"))
    weight_decay: float = 0.01
    beta2: float = option(0.98, high=0.99999)
    clip_norm: float = 0.0
    full_rate_loss: float = 0.0  # under this loss, the learning rate falls with the loss
    rate_multipliers: tuple[tuple[str, float], ...] = ()  # the first pattern that matches counts
    freeze: tuple[str, ...] = ()
    freeze_layers: int = 0
    lock: str = option("", choices=("", "vision", "text", "both"))  # the towers that stay
    ema: float = option(0.0, high=0.99999)  # the decay of a moving average of the weights


@dataclass(frozen=True)
class OptimizerConfig(OptimizerOptions):
    """The options for one run of a known length."""

    learning_rate: float
    steps: int
    lora: LoraOptions = field(default_factory=LoraOptions)
    seed: int = 0  # of LoRA's factors
    frozen: frozenset[str] = frozenset()  # the paths that it leaves as they are
    adapted: frozenset[str] = frozenset()  # the matrices that LoRA adapts


def trainable(params: dict[str, T], config: OptimizerConfig) -> dict[str, T]:
    return {path: value for path, value in params.items() if path not in config.frozen}


def make_schedule(config: OptimizerConfig, peak: Rate | None = None) -> optax.Schedule:
    """A linear rise to the peak, then a fall to 0. A traced `peak` stays out of the program."""
    peak = config.learning_rate if peak is None else peak
    warmup_steps = round(config.warmup * config.steps)
    rest = max(config.steps - warmup_steps, 1)
    rise = optax.linear_schedule(0, peak, max(warmup_steps, 1))
    if config.decay == "cosine":
        fall = optax.cosine_decay_schedule(peak, rest)
    else:
        fall = optax.linear_schedule(peak, 0, rest)
    return optax.join_schedules([rise, fall], [warmup_steps])


def rate_at(loss: Float[Array, ""], peak: Rate, config: OptimizerConfig) -> Rate:
    """peak · min(1, loss / full_rate_loss), in the manner of Polyak's step size."""
    if not config.full_rate_loss:
        return peak
    return peak * jnp.clip(loss / config.full_rate_loss, 0, 1)


def make_optimizer(
    config: OptimizerConfig, peak: Rate | None = None
) -> optax.GradientTransformation:
    """Clipping, the optimizer itself, then each group's factor on its update."""

    def multiplier(path: str) -> float:
        matching = (
            factor for pattern, factor in config.rate_multipliers if re.search(pattern, path)
        )
        return next(matching, 1.0)

    def multiplied(updates: FlatParams, params: FlatParams) -> FlatParams:
        return {path: multiplier(path) * update for path, update in updates.items()}

    optimizer = optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        _chosen(config, make_schedule(config, peak)),
        optax.stateless(multiplied),
    )
    if not config.lora.rank:
        return optimizer
    return with_lora(optimizer, config.adapted, config.lora, config.seed)


def moving_average(
    average: FlatParams, params: FlatParams, steps_taken: Int[Array, ""], decay: float
) -> FlatParams:
    """average ← d · average + (1 - d) · params. Early on d is lower, so the start fades quickly."""
    decay_now = jnp.minimum(decay, (1 + steps_taken) / (10 + steps_taken))
    return {path: old + (1 - decay_now) * (params[path] - old) for path, old in average.items()}


def _chosen(config: OptimizerConfig, schedule: optax.Schedule) -> optax.GradientTransformation:
    if config.factory is None:
        return OPTIMIZERS[config.name](schedule, config)
    optimizer = config.factory(schedule) if callable(config.factory) else None
    if not isinstance(optimizer, optax.GradientTransformation):
        raise UserError(
            "An optimizer of your own is a function from the schedule to an optax optimizer, as "
            "in `lambda schedule: optax.lion(schedule)`."
        )
    return optimizer
