"""A stack's last tokens to one vector."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Lengths, mask_bias
from vlmo_jax.models.block import Expert
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import TextConfig, VisionConfig
from vlmo_jax.models.embeddings import PatchMask
from vlmo_jax.models.layers import Hidden, dense, layer_norm, normal
from vlmo_jax.models.tower import Among


class Weights(nn.Module):
    """Those of a linear layer, for a product that is taken in another order."""

    bias: bool = True

    @nn.compact
    def __call__(self, width: int) -> tuple[Float[Array, "width width"], Array | float]:
        kernel = self.param("kernel", partial(normal, axis=0), (width, width))
        return kernel, self.param("bias", nn.initializers.zeros, (width,)) if self.bias else 0.0


class ProbeAttention(nn.Module):
    """`Attention` for one query that all rows share, with its weights and a sixtieth of its work.

    No token needs a key or a value:  q · (W_k x) = (W_kᵀ q) · x,  and  Σ a (W_v x) = W_v Σ a x.
    """

    heads: int
    compute: Compute

    @nn.compact
    def __call__(
        self, probe: Float[Array, "width"], x: Hidden, keep: Among
    ) -> Float[Array, "batch 1 width"]:
        (batch, _, width), heads = x.shape, self.heads
        w_q, b_q = Weights(name="query")(width)
        w_k, _ = Weights(bias=False, name="key")(width)
        w_v, b_v = Weights(name="value")(width)
        w_k, w_v = (rearrange(w, "w (h d) -> w h d", h=heads) for w in (w_k, w_v))
        einsum = partial(jnp.einsum, precision="highest")
        q = (einsum("w,wq->q", probe, w_q) + b_q).reshape(heads, -1)
        scores = einsum("hw,bnw->bhn", einsum("hd,whd->hw", q, w_k), x) / q.shape[1] ** 0.5
        if keep is not None:
            scores += mask_bias(keep)[:, None]
        means = einsum("bhn,bnw->bhw", nn.softmax(scores), x)
        values = einsum("bhw,whd->bhd", means, w_v).reshape(batch, 1, width) + b_v
        return dense(width, self.compute, "out")(values)


class VisionPool(nn.Module):
    """A picture's tokens to one vector: the class token, their mean, or attention over them."""

    config: VisionConfig
    compute: Compute

    @nn.compact
    def __call__(
        self, x: Hidden, keep: PatchMask | None = None, lengths: Lengths = None
    ) -> Float[Array, "batch width"]:
        """With `keep` it reads those patches alone, and their mean stands in for a class token.

        Only pictures of any shape have `lengths`, and those are pooled by attention.
        """
        pooling, patches = self.config.pooling, x[:, int(self.config.class_token) :]
        if pooling == "attention":
            if keep is not None:
                return self._attend(patches, keep)
            unpadded = None if lengths is None else jnp.arange(x.shape[1]) < lengths[:, None]
            return self._attend(x, unpadded)
        if pooling == "first" and keep is None:
            return x[:, 0]
        mean = patches.mean(axis=1, where=None if keep is None else keep[..., None])
        return layer_norm(self.config.stack.norm_eps, "norm")(mean) if pooling == "mean" else mean

    @nn.nowrap
    def _attend(self, x: Hidden, keep: Among) -> Float[Array, "batch width"]:
        """SigLIP's and Perception Encoder's: one learned query reads all tokens."""
        config, stack = self.config, self.config.stack
        probe = self.param("probe", normal, (stack.width,))
        attention = ProbeAttention(config.pool_heads or stack.heads, self.compute, name="attention")
        sizes = replace(stack, mlp_width=config.pool_mlp_width or stack.mlp_width)
        pooled = attention(probe, x, keep).astype(jnp.float32)
        return Expert(sizes, self.compute, name="expert")(pooled)[:, 0]


class TextPool(nn.Module):
    """A text's tokens to one vector: their weighted sum, then a sentence encoder's dense layers."""

    config: TextConfig
    compute: Compute

    @nn.compact
    def __call__(
        self, x: Hidden, weights: Float[Array, "batch tokens"]
    ) -> Float[Array, "batch width"]:
        pooled = jnp.sum(x * weights[..., None], axis=1)
        for number, (width, bias, tanh) in enumerate(self.config.dense_layers):
            pooled = dense(width, self.compute, f"dense_{number}", bias)(pooled)
            pooled = jnp.tanh(pooled) if tanh else pooled
        return pooled
