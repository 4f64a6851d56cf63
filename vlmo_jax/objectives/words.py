"""How a model names a word, for masked words and for captions.

A MoME chooses among all of its tokenizer's tokens. Fusion layers choose among those of their
training captions, which are far fewer, and then among those that OCR found in the picture.
"""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import ACTIVATIONS, Hidden, dense, layer_norm
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.objectives.fused import Pointer, TiedHead

WordLogits = Float[Array, "batch tokens choices"]
WORD_BIAS = "mlm_head/bias"  # fusion layers' only weight with a place for each word


class WordHead(nn.Module):
    """A MoME's head. As in VLMo's release, it is not tied to the word table."""

    vocab_size: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Hidden) -> Float[Array, "batch tokens vocab"]:
        x = ACTIVATIONS["gelu"](dense(x.shape[-1], self.compute, "hidden")(x))
        x = layer_norm(1e-12, "norm")(x)
        return dense(self.vocab_size, self.compute, "out")(x).astype(jnp.float32)


def word_heads(config: ModelConfig) -> Mapping[str, nn.Module]:
    if not config.fusion:
        return {"mlm_head": WordHead(config.text_side.vocab_size)}
    pointer = {"quote_head": Pointer()} if config.fusion.sign_slots else {}
    return {"mlm_head": TiedHead(), **pointer}


def word_logits(model: Model, hidden: Hidden, picture: Side | None) -> WordLogits:
    if not model.config.fusion:
        return model.mlm_head(hidden)
    logits = model.mlm_head(hidden, model.fusion.word_vectors())
    if picture and picture.signs:
        return jnp.concatenate([logits, model.quote_head(hidden, picture)], axis=-1)
    return logits


def choices(config: ModelConfig, rows: int, picture: Side | None) -> Int[Array, "batch choices"]:
    """The token that each of `word_logits` stands for."""
    fusion = config.fusion
    words = jnp.array(fusion.words) if fusion else jnp.arange(config.text_side.vocab_size)
    words = repeat(words, "c -> b c", b=rows)
    if picture and picture.signs:
        return jnp.concatenate([words, picture.signs.tokens], axis=1)
    return words


def word_losses(
    config: ModelConfig,
    logits: WordLogits,
    picture: Side | None,
    labels: TokenIds,
    smoothing: float = 0.0,
) -> tuple[Float[Array, "batch tokens"], Bool[Array, "batch tokens"]]:
    """-log p(label), and whether the label is among the choices. A token may be there twice."""
    if config.fusion:
        right = choices(config, len(labels), picture)[:, None] == labels[..., None]
        known = right.any(axis=-1) & (labels >= 0)
        of_right = jax.nn.logsumexp(logits, axis=-1, where=right | ~known[..., None])
        losses = jax.nn.logsumexp(logits, axis=-1) - of_right
    else:
        known = labels >= 0
        losses = cross_entropy(logits, jnp.maximum(labels, 0))
    if not smoothing:
        return losses, known
    own = logits[..., : len(config.fusion.words)] if config.fusion else logits
    of_uniform = jax.nn.logsumexp(logits, axis=-1) - own.mean(axis=-1)
    return (1 - smoothing) * losses + smoothing * of_uniform, known
