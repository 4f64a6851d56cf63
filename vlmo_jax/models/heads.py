"""Small modules that read a stack's output."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Float, Int

from vlmo_jax.models.attention import MASK_VALUE, Attention
from vlmo_jax.models.config import TextConfig, VisionConfig
from vlmo_jax.models.embeddings import PatchMask
from vlmo_jax.models.layers import ACTIVATIONS, Compute, Hidden, dense, layer_norm, normal
from vlmo_jax.models.stack import Expert


class VisionPool(nn.Module):
    """A picture's tokens to one vector: the class token, their mean, or attention over them."""

    config: VisionConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Hidden, keep: PatchMask | None = None) -> Float[Array, "batch width"]:
        """With `keep` it reads those patches alone, and their mean stands in for a class token."""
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
        pooled = Attention(stack.heads, self.compute, name="attention")(probes, x, bias)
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


class WordHead(nn.Module):
    """Masked language modelling. It is not tied to the word table."""

    vocab_size: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Hidden) -> Float[Array, "batch tokens vocab"]:
        x = ACTIVATIONS["gelu"](dense(x.shape[-1], self.compute, "hidden")(x))
        x = layer_norm(1e-12, "norm")(x)
        return dense(self.vocab_size, self.compute, "out")(x).astype(jnp.float32)


class PatchHead(nn.Module):
    """Masked image modelling. A patch's target is the nearest entry of a fixed codebook."""

    codebook_size: int
    compute: Compute

    @nn.compact
    def __call__(
        self, x: Hidden, patches: Float[Array, "batch tokens pixels"]
    ) -> tuple[Float[Array, "batch tokens codes"], Int[Array, "batch tokens"]]:
        shape = (self.codebook_size, patches.shape[-1])
        codebook = self.param("codebook", nn.initializers.normal(1.0), shape)
        logits = dense(self.codebook_size, self.compute, "out")(x).astype(jnp.float32)
        return logits, nearest_code(patches, codebook)


def nearest_code(
    patches: Float[Array, "*batch pixels"], codebook: Float[Array, "codes pixels"]
) -> Int[Array, "*batch"]:
    overlap = jnp.matmul(patches, codebook.T, precision=jax.lax.Precision.HIGHEST)
    return jnp.argmin(jnp.sum(codebook**2, axis=1) - 2 * overlap, axis=-1)


class Classifier(nn.Module):
    """The head of VQA and NLVR2."""

    hidden_width: int
    classes: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "batch width"]) -> Float[Array, "batch classes"]:
        x = layer_norm(1e-5, "norm")(dense(self.hidden_width, self.compute, "hidden")(x))
        return dense(self.classes, self.compute, "out")(ACTIVATIONS["gelu"](x)).astype(jnp.float32)
