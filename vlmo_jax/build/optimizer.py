"""AdamW with its schedule and parameter groups. A group is a pattern on a parameter's path."""

import re
from dataclasses import dataclass
from typing import TypeVar

import optax
from jaxtyping import Array

FlatParams = dict[str, Array]  # by path, such as "stack/layer_0/attention/query/kernel"
T = TypeVar("T")

CODEBOOK = "mim_head/codebook"  # fitted once, never trained
DECAYED = re.compile(r"(kernel|words)$")


@dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: float
    steps: int
    warmup_steps: int = 0
    decay: str = "linear"  # or "cosine"
    weight_decay: float = 0.01
    beta2: float = 0.98
    clip_norm: float = 0.0
    rate_multipliers: tuple[tuple[str, float], ...] = ()  # the first pattern that matches counts
    freeze: tuple[str, ...] = ()


def trainable(params: dict[str, T], config: OptimizerConfig) -> dict[str, T]:
    frozen = (CODEBOOK, *config.freeze)
    return {
        path: value
        for path, value in params.items()
        if not any(re.search(pattern, path) for pattern in frozen)
    }


def make_schedule(config: OptimizerConfig) -> optax.Schedule:
    peak, rest = config.learning_rate, max(config.steps - config.warmup_steps, 1)
    fall = {
        "linear": optax.linear_schedule(peak, 0, rest),
        "cosine": optax.cosine_decay_schedule(peak, rest),
    }[config.decay]
    rise = optax.linear_schedule(0, peak, max(config.warmup_steps, 1))
    return optax.join_schedules([rise, fall], [config.warmup_steps])


def make_optimizer(config: OptimizerConfig) -> optax.GradientTransformation:
    def multiplier(path: str) -> float:
        return next((m for pattern, m in config.rate_multipliers if re.search(pattern, path)), 1.0)

    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.adamw(
            make_schedule(config),
            b2=config.beta2,
            weight_decay=config.weight_decay,
            mask=lambda params: {path: bool(DECAYED.search(path)) for path in params},
        ),
        optax.stateless(lambda updates, _: {p: multiplier(p) * u for p, u in updates.items()}),
    )
