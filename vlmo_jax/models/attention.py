"""The one attention."""

import warnings
from collections.abc import Callable
from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, Int

from vlmo_jax.errors import unknown
from vlmo_jax.models.layers import Compute, Hidden, dense

DTYPES = ("auto", "float32", "bfloat16")
MASK_VALUE = -1e30  # added to the score of a key that may not be seen

Bias = Float[Array, "*batch heads queries keys"] | None
Lengths = Int[Array, "batch"] | None  # the valid keys are always a prefix
Gate = Float[Array, "heads"] | None  # at 0 the last valid key has no effect, and at 1 all of it


def attend(
    q: Float[Array, "batch queries heads depth"],
    k: Float[Array, "batch keys heads depth"],
    v: Float[Array, "batch keys heads depth"],
    bias: Bias = None,
    lengths: Lengths = None,
    causal: bool = False,
    cudnn: bool = False,
) -> Float[Array, "batch queries heads depth"]:
    """softmax(q k / sqrt(depth) + bias) v, with the softmax in float32."""
    if cudnn and q.shape[1] == k.shape[1] and q.shape[-1] % 8 == 0:
        # Lengths, never a mask: a mask would grow the bias and its gradient by the batch size.
        return jax.nn.dot_product_attention(
            q,
            k,
            v,
            None if bias is None else bias[None].astype(q.dtype),
            key_value_seq_lengths=lengths,
            is_causal=causal,
            implementation="cudnn",
        )
    q, k, v = (x.swapaxes(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    if bias is not None:
        scores += bias
    if lengths is not None:
        scores += jnp.where(jnp.arange(k.shape[2]) < lengths[:, None, None, None], 0, MASK_VALUE)
    if causal:
        scores += jnp.triu(jnp.full(scores.shape[2:], MASK_VALUE), 1)
    # Dividing after the product saves passes over the largest array, forward and backward.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(axis=-1, keepdims=True))
    mixed = (weights.astype(v.dtype) @ v) / weights.sum(axis=-1, keepdims=True)
    return mixed.astype(v.dtype).swapaxes(1, 2)


class Attention(nn.Module):
    heads: int
    compute: Compute
    causal: bool = False
    zero_init: bool = False  # a zero output layer, so a new sublayer changes nothing at first

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "batch queries width"],
        context: Hidden,
        bias: Bias = None,
        lengths: Lengths = None,
        gate: Gate = None,
        pattern: Callable[..., Array] = attend,
    ) -> Float[Array, "batch queries width"]:
        width = context.shape[-1]
        q = dense(width, self.compute, "query")(queries)
        # A key bias adds the same number to all of a query's scores, so no model needs one.
        k = dense(width, self.compute, "key", bias=False)(context)
        v = dense(width, self.compute, "value")(context)
        q, k, v = (rearrange(x, "b t (h d) -> b t h d", h=self.heads) for x in (q, k, v))
        mixed = pattern(q, k, v, bias, lengths, self.causal, self.compute.cudnn)
        if gate is not None:  # any key takes weight from the others, so two softmaxes are blended
            shorter = jnp.full(len(k), k.shape[1] - 1) if lengths is None else lengths - 1
            without = pattern(q, k, v, bias, shorter, self.causal, self.compute.cudnn)
            mixed = without + gate[:, None] * (mixed - without)
        out = dense(width, self.compute, "out", zero=self.zero_init)
        return out(rearrange(mixed, "b t h d -> b t (h d)"))


@cache
def choose_compute(dtype: str = "auto") -> Compute:
    """bfloat16 on an accelerator, and cuDNN attention on a GPU where it works."""
    platform = jax.default_backend()
    if dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    if dtype == "auto":
        dtype = "float32" if platform == "cpu" else "bfloat16"
    return Compute(dtype, cudnn=platform == "gpu" and dtype == "bfloat16" and cudnn_works())


def cudnn_works() -> bool:
    """Compares cuDNN's gradients with XLA's on a small case that has a bias and padding."""
    keys = jax.random.split(jax.random.key(0), 4)
    qkv = [jax.random.normal(key, (2, 38, 2, 64), jnp.bfloat16) for key in keys[:3]]
    inputs = (*qkv, jax.random.normal(keys[3], (2, 38, 38)))

    def energy(inputs: tuple[Array, Array, Array, Array], cudnn: bool) -> Float[Array, ""]:
        mixed = attend(*inputs, lengths=jnp.array([38, 21]), cudnn=cudnn)
        return jnp.sum(mixed.astype(jnp.float32) ** 2)

    gradient = jax.jit(jax.grad(energy), static_argnums=1)
    try:
        for fused, plain in zip(gradient(inputs, True), gradient(inputs, False), strict=True):
            if not jnp.abs(fused - plain).max() <= 0.05 * jnp.abs(plain).max():
                raise ArithmeticError("its gradients differ from XLA's")
    except Exception as error:  # drivers and library versions fail in many ways
        warnings.warn(f"Using XLA's attention, as cuDNN's failed: {error}", stacklevel=2)
        return False
    return True
