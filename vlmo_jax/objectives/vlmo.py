"""VLMo's objectives (Bao et al., arXiv 2111.02358): its pre-training tasks, then fine-tuning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import fold
from vlmo_jax.models.model import Model, middle_frame
from vlmo_jax.objectives.base import (
    ContrastiveObjective,
    Embedded,
    Keys,
    Noise,
    Objective,
    RowLosses,
    Scalar,
)
from vlmo_jax.objectives.contrastive import (
    contrastive_loss,
    differ,
    draw_negatives,
    info_nce,
    similarities,
)
from vlmo_jax.objectives.pairs import NegativeOptions, PairContrast
from vlmo_jax.objectives.parts import fetch_rows
from vlmo_jax.pipeline.batch import Batch, as_batch
from vlmo_jax.pipeline.features import (
    AnswerScores,
    Captions,
    Label,
    MaskedPatches,
    MaskedWords,
    PicturePair,
    Pictures,
)

cross_entropy = optax.softmax_cross_entropy_with_integer_labels


@dataclass(frozen=True)
class ImageTextContrast(PairContrast):
    """Image-text contrast (ITC). With unit vectors v and t, and a learned temperature τ:

        L = ½ ( NCE(v_i · t_j / τ) + NCE(t_i · v_j / τ) )

    The authors' release averages it with the same loss on a second pair of vectors, which pass
    through the vision-language experts. Hard negative captions join the first direction.
    """

    name = "itc"
    standard_heads = ("vl_itc",)  # where the model has those experts

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        texts, negatives = self.candidates(embedded, batch)
        logits = similarities(embedded["image"], texts, model.inverse_temperature())
        image_to_text = info_nce(logits, negatives)
        text_to_image = info_nce(logits[:, : batch.size].T, batch.negative_pairs())
        loss = (image_to_text + text_to_image) / 2
        if "vl_image" not in embedded:
            return loss
        scale = model.inverse_temperature("vl_itc")
        logits = similarities(embedded["vl_image"], embedded["vl_text"], scale)
        return (loss + contrastive_loss(logits, batch.negative_pairs())) / 2


class Negatives(NamedTuple):
    """The rows that were drawn against each row."""

    image: Int[Array, "batch"]  # the row whose picture is drawn against each row's text
    text: Int[Array, "batch"]
    valid: Bool[Array, "batch"]  # false where no row could be drawn


@dataclass(frozen=True)
class ImageTextMatching(Objective):
    """Image-text matching (ITM): a two-way classifier on the fused [T_CLS].

        L = -mean log p(matched or not | image, text)

    The mean is over each row's own pair and its hard negatives. These are drawn from the whole
    batch, with the probabilities softmax(v_i · t_j / τ).
    """

    name = "itm"
    inputs = (Pictures(), Captions())
    uses_dual_encoder = True
    uses_fusion_encoder = True
    standard_heads = ("itm",)

    negatives: NegativeOptions = field(default_factory=NegativeOptions)

    def check(self, others: Sequence[Objective]) -> None:
        if not any(isinstance(other, ContrastiveObjective) for other in others):
            raise UserError(
                "ITM draws its negatives from ITC's similarities. Set loss.itc above 0."
            )
        if self.negatives.group == 1:
            raise UserError(
                "A group of one row has no negatives. Set negatives.group to 0, or above 1."
            )

    def mine(self, model: Model, embedded: Embedded, batch: Batch, keys: Keys) -> Embedded:
        if "drawn" in batch:  # the caller has chosen them
            return {}
        return fetch_negatives(batch, self.draw(model, embedded, batch, keys))

    def draw(self, model: Model, embedded: Embedded, batch: Batch, keys: Keys) -> Negatives:
        rows, allowed = jnp.arange(batch.size), batch.negative_pairs()
        if self.negatives.group:
            allowed &= ~differ(rows // self.negatives.group)
        logits = similarities(embedded["image"], embedded["text"], model.inverse_temperature())
        if not self.negatives.hard:
            logits = jnp.zeros_like(logits)
        image = draw_negatives(fold(keys, Noise.IMAGE_DRAW), logits.T, allowed)
        text = draw_negatives(fold(keys, Noise.TEXT_DRAW), logits, allowed)
        if self.negatives.per_row == 1:  # a coin says which side of the pair is wrong
            wrong_image = jax.vmap(jax.random.bernoulli)(fold(keys, Noise.NEGATIVE_SIDE))
            image = jnp.where(wrong_image, image, rows)
            text = jnp.where(wrong_image, rows, text)
        return Negatives(image, text, allowed.any(axis=1))

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        logits = itm_logits(model, batch, keys, self.negatives.per_row)
        own_pair = jnp.broadcast_to(jnp.arange(1 + self.negatives.per_row) == 0, logits.shape[:2])
        counted = own_pair | batch["drawn"][:, None]
        return cross_entropy(logits, own_pair.astype(jnp.int32)), counted


def fetch_negatives(arrays: Mapping[str, Array], negatives: Negatives) -> dict[str, Array]:
    """Brings each row the picture and the text that were drawn against it."""
    batch = as_batch(arrays)
    picture = fetch_rows(middle_frame(batch.frames)[:, None], negatives.image)
    tokens, lengths = fetch_rows((batch.tokens, batch.lengths), negatives.text)
    return {
        "drawn_frames": picture,
        "drawn_tokens": tokens,
        "drawn_lengths": lengths,
        "drawn": negatives.valid,
    }


def itm_logits(
    model: Model, batch: Batch, keys: Keys, per_row: int = 2
) -> Float[Array, "batch pairs 2"]:
    """For each row: its own pair, then its negatives."""
    image, drawn_image = model.patches(batch.frames), model.patches(batch["drawn_frames"])
    text, drawn_text = (
        (batch.tokens, batch.lengths),
        (batch["drawn_tokens"], batch["drawn_lengths"]),
    )
    if per_row == 1:
        pairs = [(image, *text), (drawn_image, *drawn_text)]
    else:
        pairs = [(image, *text), (drawn_image, *text), (image, *drawn_text)]
    passes = [(*pair, fold(keys, Noise.MATCHING + number)) for number, pair in enumerate(pairs)]

    def side_by_side(*arrays: Array) -> Array:  # which keeps a row's passes on its device
        return jax.lax.collapse(jnp.stack(arrays, axis=1), 0, 2)

    logits = model.itm_on_patches(*jax.tree.map(side_by_side, *passes))
    return rearrange(logits, "(batch pairs) classes -> batch pairs classes", pairs=len(pairs))


@dataclass(frozen=True)
class MaskedLanguageModelling(Objective):
    """Masked language modelling (MLM), over the masked positions m of the whole batch:

        L = -mean_m log p(word_m | the other words, image)

    It sees the picture wherever another objective brings one. Alone, it is the paper's stage 2.
    """

    name = "mlm"
    inputs = (MaskedWords(),)
    uses_fusion_encoder = True
    standard_heads = ("mlm",)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        logits = model.mlm(
            batch.get("frames"),
            batch.masked_tokens,
            batch.lengths,
            batch.masked_positions,
            fold(keys, Noise.MASKED_WORDS),
        )
        used = batch.masked_labels >= 0
        return cross_entropy(logits, jnp.where(used, batch.masked_labels, 0)), used


@dataclass(frozen=True)
class MaskedImageModelling(Objective):
    """BEiT's masked image modelling (MIM), the paper's stage 1, over the masked patches m:

    L = -mean_m log p(code_m | the other patches)
    """

    name = "mim"
    inputs = (MaskedPatches(),)
    standard_heads = ("mim",)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.MASKED_PATCHES)
        logits, codes = model.mim(batch.frames, batch.masked_patches, keys)
        return cross_entropy(logits, codes), batch.masked_patches


@dataclass(frozen=True)
class QuestionAnswering(Objective):
    """Visual question answering (VQA), with a logit z_a and a soft score s_a for each answer:

    L = -Σ_a [ s_a log sigmoid(z_a) + (1 - s_a) log sigmoid(-z_a) ]
    """

    name = "vqa"
    inputs = (Pictures(), AnswerScores())
    uses_fusion_encoder = True
    standard_heads = ("vqa",)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        logits = model.vqa(batch.frames, batch.tokens, batch.lengths, fold(keys, Noise.TASK))
        return optax.sigmoid_binary_cross_entropy(logits, batch.answer_scores).sum(axis=1)


@dataclass(frozen=True)
class VisualReasoning(Objective):
    """Natural Language for Visual Reasoning (NLVR2): is a sentence true of two pictures?

    L = -log p(label | the sentence fused with each picture in turn)
    """

    name = "nlvr2"
    inputs = (PicturePair(), Captions(), Label())
    uses_fusion_encoder = True
    standard_heads = ("nlvr2",)

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        logits = model.nlvr2(batch.frames, batch.tokens, batch.lengths, fold(keys, Noise.TASK))
        return cross_entropy(logits, batch.label)
