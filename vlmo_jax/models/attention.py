"""The one attention."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.compute import Compute, precision_of
from vlmo_jax.models.layers import Hidden, dense, shard_batch
from vlmo_jax.models.rotary import Angles, rotate

MASK_VALUE = -1e30  # added to the score of a key that may not be seen
CUDNN_MASK_VALUE = -(2.0**41)  # JAX's own, as cuDNN goes wrong with larger ones
CUDNN_MAX_DEPTH = 128  # of a head, on an A100
CACHE = "cache"  # the Flax collection, and the variable in it, that holds a KeyValueCache

Heads = Float[Array, "batch tokens heads depth"]
Bias = Float[Array, "*batch heads queries keys"] | None
Lengths = Int[Array, "batch"] | None  # the valid keys are always a prefix
Gate = Float[Array, "heads"] | None  # at 0 the last valid key has no effect, and at 1 all of it


def mask_bias(visible: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The bias that hides each key which is not `visible`."""
    return jnp.where(visible, 0, MASK_VALUE)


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
    if cudnn and _suits_cudnn(q, bias):
        return _cudnn_attend(q, k, v, bias, lengths, causal)
    q, k, v = (x.swapaxes(1, 2) for x in (q * q.shape[-1] ** -0.5, k, v))
    precision = precision_of(q)
    scores = jnp.einsum(
        "bhqd,bhkd->bhqk", q, k, precision=precision, preferred_element_type=jnp.float32
    )
    if bias is not None:
        scores += bias
    if lengths is not None:
        scores += jnp.where(jnp.arange(k.shape[2]) < lengths[:, None, None, None], 0, MASK_VALUE)
    if causal:
        scores += jnp.triu(jnp.full(scores.shape[2:], MASK_VALUE), 1)
    # Dividing after the product saves passes over the largest array, forward and backward.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(axis=-1, keepdims=True))
    mixed = jnp.matmul(weights.astype(v.dtype), v, precision=precision)
    mixed /= weights.sum(axis=-1, keepdims=True)
    return mixed.astype(v.dtype).swapaxes(1, 2)


def attend_to_few(q: Heads, k: Heads, v: Heads) -> Heads:
    """`attend` for a handful of keys on a GPU, whose matrix units would mostly multiply padding."""
    q, k, values = (x.astype(jnp.float32) for x in (q[:, :, None], k[:, None], v[:, None]))
    scores = jnp.sum(q * k, axis=-1, keepdims=True) * q.shape[-1] ** -0.5  # [batch q k heads 1]
    return jnp.sum(jax.nn.softmax(scores, axis=2) * values, axis=2).astype(v.dtype)


def _suits_cudnn(q: Heads, bias: Bias) -> bool:
    """cuDNN gives the gradient only of a bias that all rows share."""
    return q.shape[-1] <= CUDNN_MAX_DEPTH and (bias is None or bias.ndim == 3)


def _cudnn_attend(
    q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, causal: bool
) -> Heads:
    """cuDNN takes even lengths and a depth that 8 divides. Padding with zeros changes no score."""
    (batch, queries, _, depth), keys = q.shape, k.shape[1]
    if lengths is None and keys % 2:
        lengths = jnp.full(batch, keys)
    if lengths is not None:
        # JAX's partitioner would give each device all the lengths, of which cuDNN reads the first.
        lengths = shard_batch(lengths)
    if bias is not None:
        bias = jnp.maximum(bias, CUDNN_MASK_VALUE)
        bias = jnp.pad(bias, ((0, 0), (0, queries % 2), (0, keys % 2)))[None].astype(q.dtype)
    q, k, v = (
        jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, -depth % 8))) for x in (q, k, v)
    )
    mixed = jax.nn.dot_product_attention(
        q,
        k,
        v,
        bias,
        scale=depth**-0.5,
        # Lengths, never a mask: a mask would grow the bias and its gradient by the batch size.
        key_value_seq_lengths=lengths,
        is_causal=causal,
        implementation="cudnn",
    )
    return mixed[:, :queries, :, :depth]


class KeyValueCache(NamedTuple):
    """The keys and values of the tokens that earlier calls have read, in slots."""

    keys: Heads
    values: Heads
    start: Int[Array, ""]  # the slot at which the next call's tokens go

    def write(self, k: Heads, v: Heads) -> "KeyValueCache":
        keys = jax.lax.dynamic_update_slice_in_dim(self.keys, k, self.start, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(self.values, v, self.start, axis=1)
        return self._replace(keys=keys, values=values)


class Attention(nn.Module):
    """Multi-head attention of `queries` over `context`: MSA in the papers' equations.

    `pattern` says who sees whom. It has the signature of `attend`, in which all see all.
    `angles` are the rotary positions of the queries and of the context.
    If it is applied with a `KeyValueCache`, `context` joins that, and `bias` is over all its slots.
    """

    heads: int
    compute: Compute
    causal: bool = False
    zero_init: bool = False  # a zero output layer, so a new sublayer changes nothing at first
    key_bias: bool = False

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "batch queries width"],
        context: Hidden,
        bias: Bias = None,
        lengths: Lengths = None,
        gate: Gate = None,
        pattern: Callable[..., Array] = attend,
        angles: tuple[Angles, Angles] | None = None,
    ) -> Float[Array, "batch queries width"]:
        width = context.shape[-1]
        # Through the copy, the three input gradients add up in an order that cuBLAS can fuse.
        context = jnp.copy(context)
        q = dense(width, self.compute, "query")(queries)
        k = dense(width, self.compute, "key", bias=self.key_bias)(context)
        v = dense(width, self.compute, "value")(context)
        q, k, v = (rearrange(x, "b t (h d) -> b t h d", h=self.heads) for x in (q, k, v))
        if angles:
            q, k = rotate(q, angles[0]), rotate(k, angles[1])
        if self.has_variable(CACHE, CACHE):
            cached: KeyValueCache = self.get_variable(CACHE, CACHE).write(k, v)
            self.put_variable(CACHE, CACHE, cached)
            k, v = cached.keys, cached.values
        mixed = pattern(q, k, v, bias, lengths, self.causal, self.compute.cudnn)
        if gate is not None:  # any key takes weight from the others, so two softmaxes are blended
            shorter = jnp.broadcast_to(k.shape[1] if lengths is None else lengths, k.shape[:1]) - 1
            without = pattern(q, k, v, bias, shorter, self.causal, self.compute.cudnn)
            mixed = without + gate[:, None] * (mixed - without)
        out = dense(width, self.compute, "out", zero=self.zero_init)
        return out(rearrange(mixed, "b t h d -> b t (h d)"))
