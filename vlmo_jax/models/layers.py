"""What every module shares: how to compute, linear layers, norms and row-wise randomness."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

Params = dict[str, Any]
Hidden = Float[Array, "batch tokens width"]
# One key per row, so that a row's noise is the same however the batch is split. None: no noise.
RowKeys = Key[Array, "batch"] | None
MaybeKeys = TypeVar("MaybeKeys", Array, None, Array | None)

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # Exact, and cheaper than jax.nn.gelu, which goes through erfc.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


@dataclass(frozen=True)
class Compute:
    """Choices that belong to the machine and not to the checkpoint."""

    dtype: str = "float32"  # of matrix products; all else is float32
    cudnn: bool = False
    remat: bool = False  # keep only each layer's input, and run it again for the backward pass


def normal(key: Any, shape: Sequence[int], dtype: Any = jnp.float32, axis: int = -1) -> Array:
    """The release's deviation of 0.02, raised under a width of 400, where it stalls learning."""
    return max(0.02, 8 / shape[axis]) * jax.random.normal(key, shape, dtype)


def shard_batch(x: Array) -> Array:
    """Keeps each row on its device in a training step, so that it is the weights that travel."""
    return _placed(x, jax.sharding.get_abstract_mesh().axis_names)


def replicate(x: Array) -> Array:
    """Gathers a sharded table, since looking rows up in its pieces would gather the batch."""
    return _placed(x)


def _placed(x: Array, *axes: Any) -> Array:
    alone = jax.sharding.get_abstract_mesh().size <= 1
    return x if alone else jax.lax.with_sharding_constraint(x, jax.sharding.PartitionSpec(*axes))


class Dense(nn.Dense):
    def __call__(self, x: Float[Array, "batch ... width"]) -> Float[Array, "batch ... features"]:
        # On a matrix, the weights' gradient needs no transposed copy of the activations'.
        flat = shard_batch(super().__call__(shard_batch(x.reshape(-1, x.shape[-1]))))
        return flat.reshape(*x.shape[:-1], self.features)


def dense(
    features: int, compute: Compute, name: str | None = None, bias: bool = True, zero: bool = False
) -> nn.Dense:
    init: Callable[..., Array] = nn.initializers.zeros if zero else partial(normal, axis=0)
    return Dense(features, use_bias=bias, dtype=compute.dtype, kernel_init=init, name=name)


def layer_norm(eps: float, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(eps, dtype=jnp.float32, use_fast_variance=False, name=name)


def unit(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))


def fold(keys: MaybeKeys, purpose: int) -> MaybeKeys:
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, purpose)


def dropout_scale(
    keys: Key[Array, "batch"], rate: float | Float[Array, "..."], shape: tuple[int, ...]
) -> Float[Array, "batch *shape"]:
    """Zero with probability `rate`, else the factor that keeps the mean."""
    return jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape))(keys) / (1 - rate)
