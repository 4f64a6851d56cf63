"""A stack's last tokens to one vector."""

import flax.linen as nn
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Float

from vlmo_jax.models.attention import MASK_VALUE, Attention, Lengths
from vlmo_jax.models.block import Expert
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import TextConfig, VisionConfig
from vlmo_jax.models.embeddings import PatchMask
from vlmo_jax.models.layers import Hidden, dense, layer_norm, normal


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
        stack, pooling = self.config.stack, self.config.pooling
        if pooling == "first" and keep is None:
            return x[:, 0]
        x = x[:, int(self.config.class_token) :]
        if pooling != "attention":
            mean = x.mean(axis=1, where=None if keep is None else keep[..., None])
            return layer_norm(stack.norm_eps, "norm")(mean) if pooling == "mean" else mean
        # SigLIP's: one learned query reads all tokens.
        probe = self.param("probe", normal, (stack.width,))
        probes = repeat(probe, "d -> b 1 d", b=x.shape[0])
        bias = None if keep is None else jnp.where(keep, 0, MASK_VALUE)[:, None, None]
        pooled = Attention(stack.heads, self.compute, name="attention")(probes, x, bias, lengths)
        return Expert(stack, self.compute, name="expert")(pooled.astype(jnp.float32))[:, 0]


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
