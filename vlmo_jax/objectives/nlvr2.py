"""VLMo's fine-tuning for Natural Language for Visual Reasoning (NLVR2)."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import RowKeys, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.tower import Purpose
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.objectives.vqa import Classifier
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import Captions, Label, PicturePair


@dataclass(frozen=True)
class VisualReasoning(Objective):
    """Is a sentence true of two pictures?

    L = -log p(label | the sentence fused with each picture in turn)
    """

    name = "nlvr2"
    inputs = (PicturePair(), Captions(), Label())
    uses_fusion_encoder = True
    standard_heads = ("nlvr2",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return {"nlvr2_head": Classifier(2 * config.text_stack.width, 2)}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        logits = truth_logits(model, batch.frames, batch.tokens, batch.lengths, keys)
        return cross_entropy(logits, batch.label)


def truth_logits(
    model: Model, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
) -> Float[Array, "batch 2"]:
    fusion = model.fusion
    left, right = fusion.picture(frames[:, :1]), fusion.picture(frames[:, 1:], second=True)
    first = fusion.pooled(left, tokens, lengths, keys)
    second = fusion.pooled(right, tokens, lengths, fold(keys, Purpose.SECOND_IMAGE))
    return model.nlvr2_head(jnp.concatenate([first, second], axis=-1))
