"""VLMo's fine-tuning for visual question answering."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import ACTIVATIONS, RowKeys, Vectors, dense, fold, layer_norm
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import binary_cross_entropy
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import AnswerScores, Pictures


@dataclass(frozen=True)
class QuestionAnswering(Objective):
    """Visual question answering (VQA), with a logit z_a and a soft score s_a for each answer:

    L = -Σ_a [ s_a log sigmoid(z_a) + (1 - s_a) log sigmoid(-z_a) ]
    """

    name = "vqa"
    inputs = (Pictures(), AnswerScores())
    uses_fusion_encoder = True
    standard_heads = ("vqa",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return {"vqa_head": Classifier(2 * config.text_stack.width, len(config.answers))}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        logits = answer_logits(model, batch.frames, batch.tokens, batch.lengths, keys)
        return binary_cross_entropy(logits, batch.answer_scores).sum(axis=1)


class Classifier(nn.Module):
    """The head of VQA and NLVR2."""

    hidden_width: int
    classes: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Vectors) -> Float[Array, "batch classes"]:
        x = layer_norm(1e-5, "norm")(dense(self.hidden_width, self.compute, "hidden")(x))
        return dense(self.classes, self.compute, "out")(ACTIVATIONS["gelu"](x)).astype(jnp.float32)


def answer_logits(
    model: Model, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
) -> Float[Array, "batch answers"]:
    return model.vqa_head(model.fusion.pooled(model.fusion.picture(frames), tokens, lengths, keys))
