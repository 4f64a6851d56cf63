"""What every module shares: linear layers, norms and row-wise randomness."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.low_rank import FACTORS, with_factor_gradients

Params = dict[str, Any]
FlatParams = dict[str, Array]  # by path, such as "stack/layer_0/attention/query/kernel"
Hidden = Float[Array, "batch tokens width"]
Vectors = Float[Array, "batch width"]
# One key per row, so that a row's noise is the same however the batch is split. None: no noise.
RowKeys = Key[Array, "batch"] | None
MaybeKeys = TypeVar("MaybeKeys", Array, None, Array | None)

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    # Exact, and cheaper than jax.nn.gelu, which goes through erfc.
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
}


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
    """A linear layer that keeps its rows on their devices.

    It does not call `nn.Dense`'s method, which an interceptor would see as a second layer.
    """

    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Float[Array, "batch ... width"]) -> Float[Array, "batch ... features"]:
        # On a matrix, the weights' gradient needs no transposed copy of the activations'.
        rows = shard_batch(x.reshape(-1, x.shape[-1]))
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        outputs = self.compute.matmul(rows, kernel)
        if self.has_variable("params", FACTORS[0]):
            factors: list[Array] = [self.get_variable("params", name) for name in FACTORS]
            outputs = with_factor_gradients(outputs, rows.astype(self.compute.dtype), *factors)
        if self.use_bias:
            outputs += self.param("bias", self.bias_init, (self.features,)).astype(outputs.dtype)
        return shard_batch(outputs).reshape(*x.shape[:-1], self.features)


def dense(
    features: int, compute: Compute, name: str | None = None, bias: bool = True, zero: bool = False
) -> nn.Dense:
    init: Callable[..., Array] = nn.initializers.zeros if zero else partial(normal, axis=0)
    return Dense(features, use_bias=bias, compute=compute, kernel_init=init, name=name)


def layer_norm(eps: float, name: str | None = None, dtype: str = "float32") -> nn.LayerNorm:
    """It computes in float32 and writes `dtype`.

    Mean and variance in one pass, as E[x²] - E[x]², lose digits that bfloat16 would not keep.
    """
    return nn.LayerNorm(eps, dtype=dtype, use_fast_variance=dtype != "float32", name=name)


def unit(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Vectors of length 1, in float32."""
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x * x, axis=-1, keepdims=True), 1e-24))


def fold(keys: MaybeKeys, purpose: int) -> MaybeKeys:
    """Each row's key for one purpose, independent of its keys for others."""
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, purpose)


def dropout_scale(
    keys: Key[Array, "batch"], rate: float | Float[Array, "..."], shape: tuple[int, ...]
) -> Float[Array, "batch *shape"]:
    """Zero with probability `rate`, else the factor that keeps the mean."""
    return jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape))(keys) / (1 - rate)
