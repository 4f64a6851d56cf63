"""Captioning in the manner of UniLM (arXiv 1905.03197), which VLMo names as its next step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from vlmo_jax.models.config import BLANK, ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import RowKeys, fold
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.fused import picture_of
from vlmo_jax.objectives.words import WordLogits, word_heads, word_logits, word_losses
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.feature import Feature, Row
from vlmo_jax.pipeline.features import Captions, Pictures

if TYPE_CHECKING:
    from vlmo_jax.pipeline.sample import Sample


@dataclass(frozen=True)
class CaptionTargets(Feature):
    """`mask_id`, the tokenizer's id of [MASK], and `is_cut`, whether the caption lost its end."""

    requires = (Captions(),)

    def read(self, sample: Sample) -> Row:
        return {
            "mask_id": np.array(sample.tokenizer.mask_id, np.int32),
            "is_cut": np.array(sample.tokenizer.share_cut([sample.text]) > 0),
        }


@dataclass(frozen=True)
class Captioning(Objective):
    """Each word w_t is predicted from the picture and the words before it:

        L = -mean_t log p(w_t | image, w_<t)

    The mean is over all the words of the batch, and the token that ends each whole caption.
    """

    name = "caption"
    inputs = (Pictures(), Captions(), CaptionTargets())
    uses_fusion_encoder = True
    uses_text_tower = False  # which looks both ways, and so would show each word its future
    standard_heads = ("caption",)

    label_smoothing: float = 0.0

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return word_heads(config)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        picture, places = picture_of(model, batch, keys), np.arange(batch.tokens.shape[1])
        if model.config.fusion:
            places = places[: model.config.fusion.text_length]
            logits = next_word_logits(model, picture, batch.tokens[:, places], keys)
        else:
            places = places[1:]
            logits = mask_logits(model, picture, batch.tokens, batch["mask_id"], keys)
        labels = batch.tokens[:, places]
        losses, known = word_losses(model.config, logits, picture, labels, self.label_smoothing)
        lengths = batch.lengths - batch["is_cut"]  # or it would learn to stop in mid-sentence
        return losses, known & (places < lengths[:, None])


def next_word_logits(
    model: Model, picture: Side, tokens: TokenIds, keys: RowKeys = None
) -> WordLogits:
    """Fusion layers' prediction of each token, which is made in the place of the one before.

    reads       BLANK   a    dog
    predicts      a    dog   </s>
    """
    before = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=BLANK)
    count = before.shape[1]
    positions, visible = np.arange(count), jnp.tri(count, dtype=bool)
    words = model.fusion.words(before, None, keys, positions)
    fused = model.fusion.one_way(picture, words, positions, visible, keys, slice(-count, None))
    return word_logits(model, fused, picture)


def mask_logits(
    model: Model,
    picture: Side,
    tokens: TokenIds,
    mask_id: Int[Array, "batch"],
    keys: RowKeys = None,
) -> WordLogits:
    """A MoME's prediction of each token but the first, at a [MASK] as in its pre-training.

    The masks stand beside the words and not in their stead, so every word is both predicted and
    seen. No token sees a later place, and so none sees the padding.

        tokens      [T_CLS]  a  dog    [MASK] [MASK] [MASK]
        positions      0     1   2        1      2      3
        predicts                          a     dog  [T_SEP]
    """
    words = tokens[:, :-1]
    count = words.shape[1]
    masks = jnp.broadcast_to(mask_id[:, None], words.shape)
    positions = jnp.concatenate([jnp.arange(count), jnp.arange(count) + 1])

    is_word = jnp.arange(2 * count) < count
    earlier_word = is_word & (positions < positions[:, None])
    visible = earlier_word | jnp.eye(2 * count, dtype=bool)

    text, of_masks = jnp.concatenate([words, masks], axis=1), slice(-count, None)
    hinted = model.hinted(text, positions, mask_hints(model.config, words), keys)
    fused = model.fusion.one_way(picture, hinted, positions, visible, keys, of_masks)
    return word_logits(model, fused, picture)


def mask_hints(config: ModelConfig, words: TokenIds) -> TokenIds | None:
    """The `hints` of `Model.hinted` for captioning's text: `words`, then a [MASK] for each.

    A word's hint is itself, and a mask's is the word before the one that it predicts. Only stored
    checkpoints have hints.
    """
    return jnp.concatenate([words, words], axis=1) if config.text_side.hinted_masks else None
