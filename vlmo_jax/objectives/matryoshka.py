"""Matryoshka representation learning (Kusupati et al., arXiv 2205.13147)."""

from dataclasses import dataclass

import jax.numpy as jnp

from vlmo_jax.models.layers import unit
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import ContrastiveObjective, Embedded, Scalar
from vlmo_jax.objectives.contrastive import contrastive_loss, similarities
from vlmo_jax.pipeline.batch import Batch

SIZES = 4


@dataclass(frozen=True)
class Matryoshka(ContrastiveObjective):
    """The contrastive loss on the vectors' first d numbers, so that they can be cut there:

        L = mean_d ITC( unit(v[:d]), unit(t[:d]) )

    The d are the four largest powers of two below the width: 64 to 512 for a width of 768.
    """

    name = "matryoshka"

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        images, texts = embedded["image"], embedded["text"]

        def loss(size: int) -> Scalar:
            shortened = unit(images[:, :size]), unit(texts[:, :size])
            logits = similarities(*shortened, model.inverse_temperature())
            return contrastive_loss(logits, batch.negative_pairs())

        return jnp.stack([loss(size) for size in nested_sizes(images.shape[1])]).mean()


def nested_sizes(width: int) -> list[int]:
    return [2**power for power in range((width - 1).bit_length())][-SIZES:]
