"""Low-rank adaptation (LoRA; Hu et al., arXiv 2106.09685), as a wrapper around any optimizer.

    W = W_0 + (alpha / rank) · A B,      A: [inputs, rank],  B: [rank, outputs],  B = 0 at first

The factors live in the optimizer's state, and W itself is what the model holds. So the weights are
merged at every step, and checkpoints, evaluation and exports need to know nothing of LoRA.
A step takes no gradient of W. It hands each layer its factors: see models/low_rank.py.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from vlmo_jax.experiment.seeds import Stream, seed_key
from vlmo_jax.models.layers import FlatParams
from vlmo_jax.models.low_rank import FACTORS
from vlmo_jax.options import option


@dataclass(frozen=True)
class LoraOptions:
    """The keys `lora.*`."""

    rank: int = 0  # 0 trains the weights themselves
    alpha: float | None = option(None, low=1e-6)  # by default the rank, which scales by 1


class LoraState(NamedTuple):
    """The factors, as "PATH/a" and "PATH/b", and the state of the optimizer that moves them."""

    factors: FlatParams
    inner: optax.OptState


def factor_shapes(
    shapes: dict[str, tuple[int, ...]], adapted: Collection[str], rank: int
) -> dict[str, tuple[int, ...]]:
    """What is really trained: two factors for each adapted matrix, and the others themselves."""
    trained: dict[str, tuple[int, ...]] = {}
    for path, shape in shapes.items():
        if path in adapted:
            inputs, outputs = shape
            trained |= {f"{path}/a": (inputs, rank), f"{path}/b": (rank, outputs)}
        else:
            trained[path] = shape
    return trained


def differentiated(learned: FlatParams, state: optax.OptState) -> FlatParams:
    """What a step takes the gradient of: with LoRA, the factors in place of their matrices."""
    if not isinstance(state, LoraState):
        return learned
    return _not_adapted(learned, state.factors) | state.factors


def as_layers_read_them(variables: FlatParams) -> FlatParams:
    """A factor goes beside its matrix."""
    a, b = FACTORS
    return {
        path.replace("/kernel/a", f"/{a}").replace("/kernel/b", f"/{b}"): value
        for path, value in variables.items()
    }


def with_lora(
    inner: optax.GradientTransformation, adapted: Collection[str], options: LoraOptions, seed: int
) -> optax.GradientTransformation:
    scale = (options.alpha or options.rank) / options.rank

    def init(params: Any) -> LoraState:
        key, factors = seed_key(seed, Stream.LORA_FACTORS), {}
        for number, path in enumerate(sorted(params.keys() & adapted)):
            inputs, outputs = params[path].shape
            noise = jax.random.normal(jax.random.fold_in(key, number), (inputs, options.rank))
            factors[f"{path}/a"] = noise * inputs**-0.5
            factors[f"{path}/b"] = jnp.zeros((options.rank, outputs))
        return LoraState(factors, inner.init(_not_adapted(params, factors) | factors))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[FlatParams, LoraState]:
        """`gradients` are of what is `differentiated`, and the updates are of `params`."""
        factors = state.factors
        scaled = gradients | {name: scale * gradients[name] for name in factors}
        steps, inner_state = inner.update(scaled, state.inner, differentiated(params, state))
        moved = {name: factor + steps[name] for name, factor in factors.items()}
        updates = {path: steps[path] for path in _not_adapted(params, factors)}
        for path in sorted(params.keys() & adapted):  # A'B' - AB, in a form that cancels nothing
            a, b = f"{path}/a", f"{path}/b"
            updates[path] = scale * (_dot(steps[a], moved[b]) + _dot(factors[a], steps[b]))
        return updates, LoraState(moved, inner_state)

    return optax.GradientTransformation(init, update)


def _not_adapted(params: FlatParams, factors: FlatParams) -> FlatParams:
    return {path: value for path, value in params.items() if f"{path}/a" not in factors}


def _dot(left: Array, right: Array) -> Array:
    """In full float32, or an accelerator's rounding would take W out of the low rank."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)
