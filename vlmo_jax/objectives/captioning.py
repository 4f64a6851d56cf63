"""Captioning in the manner of UniLM (arXiv 1905.03197), which VLMo names as its next step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import RowKeys, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.objectives.mlm import MaskedLanguageModelling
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
            "mask_id": np.array(sample.tokenizer.markers.mask, np.int32),
            "is_cut": np.array(sample.tokenizer.share_cut([sample.text]) > 0),
        }


@dataclass(frozen=True)
class Captioning(Objective):
    """A [MASK] in the place of word t sees the picture and the words before it, and predicts w_t:

        L = -mean_t log p(w_t | image, w_<t, [MASK]_t)

    The mean is over all the words of the batch, and the [T_SEP] that ends each whole caption.
    """

    name = "caption"
    inputs = (Pictures(), Captions(), CaptionTargets())
    uses_fusion_encoder = True
    standard_heads = ("caption",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return MaskedLanguageModelling().heads(config)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        logits = word_logits(model, batch.frames, batch.tokens, batch["mask_id"], keys)
        losses = cross_entropy(logits, batch.tokens[:, 1:])
        lengths = batch.lengths - batch["is_cut"]  # or it would learn to stop in mid-sentence
        return losses, jnp.arange(1, batch.tokens.shape[1]) < lengths[:, None]


def word_logits(
    model: Model,
    frames: Frames,
    tokens: TokenIds,
    mask_id: Int[Array, "batch"],
    keys: RowKeys = None,
) -> Float[Array, "batch length-1 vocab"]:
    """The prediction of each token but the first, in one fused pass.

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
    hints = mask_hints(model.config, words)
    fused = model.fuse_one_way(frames, text, positions, visible, keys, of_masks, hints)
    return model.mlm_head(fused)


def mask_hints(config: ModelConfig, words: TokenIds) -> TokenIds | None:
    """The `hints` of `fuse_one_way` for captioning's text: `words`, then a [MASK] for each.

    A word's hint is itself, and a mask's is the word before the one that it predicts. Without a
    hint a mask has to find that word by attention, which a new text side learns late.
    """
    return jnp.concatenate([words, words], axis=1) if config.text_side.hinted_masks else None
