"""VLMo's fine-tuning for visual question answering."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import mask_bias
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import ACTIVATIONS, RowKeys, Vectors, dense, fold, layer_norm, replicate
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import binary_cross_entropy
from vlmo_jax.objectives.fused import Pointer, TiedHead, picture_of, text_of
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import AnswerScores, Pictures

MEANINGS = "vqa_head/meanings"  # measured when a run starts, and never trained
OF_EACH_ANSWER = ("vqa_head/out/", MEANINGS)  # the weights that another list of answers voids


@dataclass(frozen=True)
class QuestionAnswering(Objective):
    """Visual question answering (VQA), with a logit z_a and a soft score s_a for each answer:

        L = -Σ_a [ s_a log sigmoid(z_a) + (1 - s_a) log sigmoid(-z_a) ]

    Fusion layers take  L = -Σ_a s_a log softmax(z)_a,  since they start from nothing, and would
    spend a short run on learning that nearly all answers are wrong.
    """

    name = "vqa"
    inputs = (Pictures(), AnswerScores())
    uses_fusion_encoder = True
    standard_heads = ("vqa",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        if not config.fusion:
            return {"vqa_head": Classifier(2 * config.text_stack.width, len(config.answers))}
        channels = config.text_stack.width + replace(config, vision=None).embedding_width
        pointer = {"sign_head": Pointer()} if config.sign_slots else {}
        return {"vqa_head": AnswerHead(len(config.answers), channels), **pointer}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.TASK)
        picture, text = picture_of(model, batch, keys), text_of(model, batch, keys)
        logits = answer_logits(model, picture, text, keys)
        if model.config.fusion:
            return -jnp.sum(batch.answer_scores * nn.log_softmax(logits), axis=1)
        return binary_cross_entropy(logits, batch.answer_scores).sum(axis=1)


class Classifier(nn.Module):
    """The head of NLVR2, and of a MoME's VQA."""

    hidden_width: int
    classes: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Vectors) -> Float[Array, "batch classes"]:
        x = layer_norm(1e-5, "norm")(dense(self.hidden_width, self.compute, "hidden")(x))
        return dense(self.classes, self.compute, "out")(ACTIVATIONS["gelu"](x)).astype(jnp.float32)


class AnswerHead(nn.Module):
    """Fusion layers' head. It knows an answer by what the text tower makes of it.

    So a rare answer is learned from those like it. Where the towers share a space, it also adds how
    well each answer describes the picture, and the region that it describes best, each by as much
    as the question calls for.
    """

    answers: int
    channels: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Vectors, picture: Side | None) -> Float[Array, "batch answers"]:
        meanings = self.param("meanings", nn.initializers.zeros, (self.answers, self.channels))
        vectors = replicate(dense(x.shape[-1], self.compute, "linear")(meanings))
        logits = TiedHead(self.compute, name="out")(layer_norm(1e-6, "norm")(x), vectors)
        if picture is None:
            return logits
        assert picture.vector is not None and picture.regions is not None
        texts = meanings[:, -picture.vector.shape[1] :].T
        standing_out = picture.regions - picture.regions.mean(axis=1, keepdims=True)
        likenesses = jnp.stack([picture.vector @ texts, (standing_out @ texts).max(axis=1)], axis=1)
        gates = dense(2, self.compute, "gate", zero=True)(x)
        return logits + jnp.sum(gates[..., None] * nn.standardize(likenesses), axis=1)


def answer_logits(
    model: Model, picture: Side, question: Side, keys: RowKeys = None
) -> Float[Array, "batch choices"]:
    """Of the model's answers, and then of the picture's words, each in the slot that it starts."""
    pooled = model.fusion.pooled(picture, question, keys)
    if not model.config.fusion:
        return model.vqa_head(pooled)
    standardised = picture._replace(vector=model.fusion.standardised(picture.vector))
    logits = model.vqa_head(pooled, standardised if model.config.dual_encoder else None)
    if not picture.signs:
        return logits
    of_signs = model.sign_head(pooled[:, None], picture)[:, 0] + mask_bias(picture.signs.starts)
    return jnp.concatenate([logits, of_signs], axis=1)
