"""VLMo's image-text matching, with hard negatives from the whole batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import RowKeys, dense, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import middle_frame
from vlmo_jax.objectives.base import (
    ContrastiveObjective,
    Embedded,
    Keys,
    Noise,
    Objective,
    RowLosses,
)
from vlmo_jax.objectives.contrastive import differ, draw_negatives, similarities
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.objectives.fused import BY_FRAME, PICTURE, TEXT, only, picture_of, text_of
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.objectives.parts import fetch_rows
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import Captions, Pictures

DRAWN = "drawn_"  # before the name of each array of the rows that were drawn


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

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return {"itm_head": dense(2, Compute(), zero=bool(config.fusion))}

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
        """Brings each row the picture and the text that were drawn against it."""
        drawn = self.draw(model, embedded, batch, keys)
        picture, text = only(PICTURE, batch), only(TEXT, batch)
        if model.config.fused_frames == 1:  # the other frames need not travel between devices
            picture |= jax.tree.map(middle_frame, only(BY_FRAME, batch))
        others = fetch_rows(picture, drawn.image) | fetch_rows(text, drawn.text)
        return {"drawn": drawn.valid} | {DRAWN + name: rows for name, rows in others.items()}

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
        logits = self.logits(model, batch, keys)
        own_pair = jnp.broadcast_to(jnp.arange(logits.shape[1]) == 0, logits.shape[:2])
        losses = cross_entropy(logits, own_pair.astype(jnp.int32))
        return losses, own_pair | batch["drawn"][:, None]

    def logits(self, model: Model, batch: Batch, keys: Keys) -> Float[Array, "batch pairs 2"]:
        """For each row: its own pair, then its negatives."""
        drawn = Batch({x.removeprefix(DRAWN): batch[x] for x in batch if x.startswith(DRAWN)})
        pass_keys = [fold(keys, Noise.MATCHING + n) for n in range(1 + self.negatives.per_row)]
        own, other = picture_of(model, batch, pass_keys[0]), picture_of(model, drawn, pass_keys[1])
        own_text, other_text = Batch(only(TEXT, batch)), Batch(only(TEXT, drawn))
        if self.negatives.per_row == 1:
            pairs = [(own, own_text), (other, other_text)]
        else:
            pairs = [(own, own_text), (other, own_text), (own, other_text)]
        passes = [(*pair, keys) for pair, keys in zip(pairs, pass_keys, strict=True)]

        def side_by_side(*arrays: Array) -> Array:  # which keeps a row's passes on its device
            return jax.lax.collapse(jnp.stack(arrays, axis=1), 0, 2)

        pictures, texts, keys = jax.tree.map(side_by_side, *passes)
        logits = match_logits(model, pictures, text_of(model, texts, keys), keys)
        return rearrange(logits, "(b pairs) c -> b pairs c", pairs=len(pairs))


def match_logits(
    model: Model, picture: Side, text: Side, keys: RowKeys = None
) -> Float[Array, "batch 2"]:
    """That each text does not describe its picture, and that it does.

    Fusion layers start from the towers' own logit, v · t / τ + b, and learn only what it misses.
    """
    logits = model.itm_head(model.fusion.pooled(picture, text, keys)).astype(jnp.float32)
    if picture.vector is None or text.vector is None:
        return logits
    of_towers = model.inverse_temperature() * jnp.sum(picture.vector * text.vector, axis=-1)
    of_towers += model.logit_bias() if model.config.logit_bias else 0
    matched = of_towers + logits[:, 1] - logits[:, 0]
    return jnp.stack([jnp.zeros_like(matched), matched], axis=1)
