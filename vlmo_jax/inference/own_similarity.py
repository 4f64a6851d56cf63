"""Scores texts with pictures by the similarity that an objective brings, and not by vectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Visual
from vlmo_jax.inference.fused import Flags, Numbers, by_kind
from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.inference.runner import Method, Runner
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.similarity import Rows, checked_similarity
from vlmo_jax.storage.digests import digest

MOST_PAIRS = 2**29  # all their scores are held at once


class OwnScores(NamedTuple):
    """Texts or pictures that are the same to the model get the very same scores, so they tie."""

    scores: Float[np.ndarray, "texts visuals"]
    inputs: list[str]  # a digest of what the model was given for each visual


class Methods(NamedTuple):
    """An objective's three, as a runner calls them."""

    images: Method
    texts: Method
    similarity: Method


def own_scores(
    run: Runner, texts: Sequence[str], read: Callable[[int], Visual], is_clip: Flags
) -> OwnScores:
    """Of each text with `read(0)`, `read(1)` and so on. Clips all have one number of frames.

    Each item passes its tower once, and only the texts' outputs are kept meanwhile.
    """
    assert run.similarity and len(texts) and len(is_clip)
    if len(texts) * len(is_clip) > MOST_PAIRS:
        raise UserError(
            f"{run.similarity.name!r} would score {len(texts):,} texts with {len(is_clip):,} "
            f"pictures, and the limit is {MOST_PAIRS:,} pairs. Use fewer."
        )
    methods, rows = _methods(run.similarity.similarity), list(map(run.text, texts))
    alike = first_alike(digest(ids, np.asarray(length)) for ids, length in rows)
    distinct, row_of = np.unique(alike, return_inverse=True)
    of_texts = run.joined(methods.texts, lambda n: rows[distinct[n]], len(distinct))

    def columns(numbers: Numbers) -> Iterator[tuple[np.ndarray, str]]:
        def row(number: int) -> tuple:
            return (run.frames(read(int(numbers[number])).pictures),)

        for of_images, frames in run.blocks(methods.images, row, len(numbers)):
            scores = run.against(methods.similarity, of_texts, of_images)
            yield from zip(scores.T, map(digest, frames), strict=True)

    by_visual, inputs = zip(*by_kind(is_clip, columns), strict=True)
    scores = np.stack([by_visual[first] for first in first_alike(inputs)], axis=1)[row_of]
    if not np.isfinite(scores).all():
        raise UserError(
            f"`similarity` of {run.similarity.name!r} gives scores that are not finite."
        )
    return OwnScores(scores, list(inputs))


@cache  # or each call would compile them anew
def _methods(bound: Any) -> Methods:
    """`bound` is a method of the objective, since an objective itself may have no hash."""
    objective = bound.__self__

    def embed_images(model: Model, frames: Array) -> tuple[Rows, Array]:
        """The frames come back, since each host has read only its own."""
        return objective.embed_images(model, frames, None), frames

    def embed_texts(model: Model, tokens: Array, lengths: Array) -> Rows:
        return objective.embed_texts(model, tokens, lengths, None)

    def similarity(model: Model, texts: Rows, images: Rows) -> Array:
        return checked_similarity(objective, model, texts, images)

    return Methods(embed_images, embed_texts, similarity)
