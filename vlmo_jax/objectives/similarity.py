"""An objective that brings its own way to score a text with a picture."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.errors import UserError
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import (
    ContrastiveObjective,
    Embedded,
    Keys,
    Noise,
    Objective,
    Scalar,
)
from vlmo_jax.objectives.contrastive import contrastive_loss
from vlmo_jax.pipeline.batch import Batch

Rows = Any  # an array with a row for each item, or a tuple or a dict of such arrays


class SimilarityObjective(Objective):
    """A similarity in place of the cosine of two vectors, such as late interaction over tokens.

    A subclass gives `embed_images`, `embed_texts` and `similarity`. Validation ranks by them, and
    so does a model that `load` was given the objective for. Outside training, `keys` is None.
    """

    inputs = ContrastiveObjective.inputs
    temperature: float = 0.05  # of the loss

    def embed_images(self, model: Model, frames: Frames, keys: Keys | None) -> Rows:
        """What `similarity` needs of each picture. It must not mix rows."""
        raise UserError(f"{type(self).__name__} must define embed_images(model, frames, keys).")

    def embed_texts(
        self, model: Model, tokens: TokenIds, lengths: Lengths, keys: Keys | None
    ) -> Rows:
        """What `similarity` needs of each text. It must not mix rows."""
        raise UserError(
            f"{type(self).__name__} must define embed_texts(model, tokens, lengths, keys)."
        )

    def similarity(self, model: Model, texts: Rows, images: Rows) -> Float[Array, "texts images"]:
        """The score of each text with each picture. Higher is better."""
        raise UserError(f"{type(self).__name__} must define similarity(model, texts, images).")

    def check(self, others: Sequence[Objective]) -> None:
        similarity_of([self, *others])
        if self.uses_dual_encoder and not any(each.uses_dual_encoder for each in others):
            raise UserError(
                f"{self.name!r} sets uses_dual_encoder, but no loss would train the vectors for "
                "their cosine, by which an index ranks. Leave it false, or add loss.itc."
            )

    def embed(self, model: Model, batch: Batch, keys: Keys) -> Embedded:
        images = self.embed_images(model, batch.frames, fold(keys, Noise.IMAGE))
        texts = self.embed_texts(model, batch.tokens, batch.lengths, fold(keys, Noise.TEXT))
        return {"own_images": images, "own_texts": texts}

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        """L = ½ ( NCE(s(t_i, v_j) / τ) + NCE(s(t_j, v_i) / τ) ). Override it for another loss."""
        scores = checked_similarity(self, model, embedded["own_texts"], embedded["own_images"])
        return contrastive_loss(scores / self.temperature, batch.negative_pairs())


def checked_similarity(
    objective: SimilarityObjective, model: Model, texts: Rows, images: Rows
) -> Float[Array, "texts images"]:
    """A square result would hide that it is transposed, so 2 texts are traced with 3 pictures."""

    def first(rows: Rows, count: int) -> Rows:
        return jax.tree.map(lambda each: jnp.repeat(each[:1], count, axis=0), rows)

    shape = jnp.shape(objective.similarity(model, first(texts, 2), first(images, 3)))
    if shape != (2, 3):
        raise UserError(
            f"`similarity` of {objective.name!r} must give a row for each text and a column for "
            f"each picture. For 2 texts and 3 pictures it gives the shape {shape}."
        )
    return objective.similarity(model, texts, images)


def similarity_of(objectives: Iterable[Objective]) -> SimilarityObjective | None:
    """The one that ranks, if any."""
    found = [each for each in objectives if isinstance(each, SimilarityObjective)]
    if len(found) > 1:
        raise UserError(
            f"{found[0].name!r} and {found[1].name!r} both bring a similarity, and a model ranks "
            "by one. Join them in one objective."
        )
    return found[0] if found else None
