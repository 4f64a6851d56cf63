"""VLMo's fine-tuning for Natural Language for Visual Reasoning (NLVR2)."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import RowKeys, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.tower import Purpose
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.objectives.fused import text_of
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
        return {"nlvr2_head": Classifier(2 * config.fused_stack.width, 2)}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        pictures, text = both_pictures(model, batch, keys), text_of(model, batch, keys)
        logits = truth_logits(model, pictures, text, keys)
        return cross_entropy(logits, batch.label)


def both_pictures(model: Model, batch: Batch, keys: RowKeys = None) -> tuple[Side, Side]:
    def picture(n: int, keys: RowKeys) -> Side:
        pair = batch.frames, batch.get("cached_image")
        frames, lower = jax.tree.map(lambda each: each[:, n : n + 1], pair)
        return model.fusion.picture(frames, keys, lower, second=n == 1)

    return picture(0, keys), picture(1, fold(keys, Purpose.SECOND_IMAGE))


def truth_logits(
    model: Model, pictures: tuple[Side, Side], sentence: Side, keys: RowKeys = None
) -> Float[Array, "batch 2"]:
    first = model.fusion.pooled(pictures[0], sentence, keys)
    second = model.fusion.pooled(pictures[1], sentence, fold(keys, Purpose.SECOND_IMAGE))
    return model.nlvr2_head(jnp.concatenate([first, second], axis=-1))
