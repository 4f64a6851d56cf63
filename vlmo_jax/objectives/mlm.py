"""VLMo's masked language modelling."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import RowKeys, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.fused import picture_of
from vlmo_jax.objectives.words import WordLogits, word_heads, word_logits, word_losses
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import MaskedWords


@dataclass(frozen=True)
class MaskedLanguageModelling(Objective):
    """Masked language modelling (MLM), over the masked positions m of the whole batch:

        L = -mean_m log p(word_m | the other words, image)

    It sees the picture wherever another objective brings one. Alone, it is the paper's stage 2.
    """

    name = "mlm"
    inputs = (MaskedWords(),)
    uses_fusion_encoder = True
    uses_text_tower = False
    standard_heads = ("mlm",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return word_heads(config)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys, positions = fold(keys, Noise.MASKED_WORDS), batch.masked_positions
        picture = picture_of(model, batch, keys) if "frames" in batch else None
        text = batch.masked_tokens, batch.lengths, positions
        logits = masked_word_logits(model, picture, *text, keys)
        losses, known = word_losses(model.config, logits, picture, batch.masked_labels)
        return losses, known & (positions < model.config.fused_text_length)


def masked_word_logits(
    model: Model,
    picture: Side | None,
    tokens: TokenIds,
    lengths: Lengths,
    positions: Int[Array, "batch masked"],
    keys: RowKeys = None,
) -> WordLogits:
    """Predicts the words at `positions`, from the text alone where there is no picture."""
    if picture:
        words = model.fusion.words(tokens, lengths, keys)
        hidden = model.fusion.both_ways(picture, words, keys, slice(-words.x.shape[1], None))
    elif model.config.fusion:
        words = model.fusion.words(tokens, lengths, keys)
        hidden = model.fusion(model.fusion.text_tokens(words), keys)
    else:
        hidden = model.text_tokens(tokens, lengths, keys)
    masked = jnp.take_along_axis(hidden, positions[..., None], axis=1, mode="clip")
    return word_logits(model, masked, picture)
