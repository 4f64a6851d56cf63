"""A stack's last tokens to one vector."""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Attention, Bias, Lengths, mask_bias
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
        pooling, patches = self.config.pooling, x[:, int(self.config.class_token) :]
        if pooling == "attention":
            if keep is None:
                return self._attend(x, None, lengths)
            return self._attend(patches, mask_bias(keep)[:, None, None], lengths)
        if pooling == "first" and keep is None:
            return x[:, 0]
        mean = patches.mean(axis=1, where=None if keep is None else keep[..., None])
        return layer_norm(self.config.stack.norm_eps, "norm")(mean) if pooling == "mean" else mean

    @nn.nowrap
    def _attend(self, x: Hidden, bias: Bias, lengths: Lengths) -> Float[Array, "batch width"]:
        """SigLIP's and Perception Encoder's: one learned query reads all tokens."""
        config, stack = self.config, self.config.stack
        probes = repeat(self.param("probe", normal, (stack.width,)), "d -> b 1 d", b=x.shape[0])
        attention = Attention(config.pool_heads or stack.heads, self.compute, name="attention")
        sizes = replace(stack, mlp_width=config.pool_mlp_width or stack.mlp_width)
        pooled = attention(probes, x, bias, lengths).astype(jnp.float32)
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
