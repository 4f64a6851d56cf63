"""The two sides of retrieval: which of their items match, and how a pair is scored."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.storage.digests import digest

BLOCK = 2**23  # scores held at once on the host
FRAME_TEMPERATURE = 0.1  # chosen on validation clips, by benchmarks/video.py

Indices = Int[np.ndarray, "items"]
AnyArray = TypeVar("AnyArray", np.ndarray, Array)  # for what runs in NumPy or under `jax.jit`


@dataclass(frozen=True)
class Side:
    """The texts or the visuals. Two items match if they have a label in common."""

    vectors: Float[np.ndarray, "items *frames width"]  # with frames, if each text pools them itself
    labels: csr_array  # bool, items x labels
    penalty: Float[np.ndarray, "items"] | float = 0.0  # taken from an item's score as a candidate

    @cached_property
    def twins(self) -> Indices:
        """For each item, the first one that has the same vector. Twins have to tie."""
        return first_alike(digest(vector + 0.0) for vector in self.vectors)  # -0.0 + 0.0 is 0.0


class ScoredSide(Side):
    """Under an objective's own similarity, an item's vector is its score with each candidate."""


def count_twins(side: Side, owners: Indices) -> int:
    """The items whose very vector is also that of another owner's item."""
    shared = side.twins[owners != owners[side.twins]]
    return int(np.isin(side.twins, shared).sum())


def sides(
    texts: Float[np.ndarray, "texts width"],
    visuals: Float[np.ndarray, "visuals *frames width"],
    owners: Int[np.ndarray, "texts"],
    text_identities: Iterable[Hashable] | None = None,
    visual_identities: Iterable[Hashable] | None = None,
) -> tuple[Side, Side]:
    """A text matches its owner. Items that are given one identity share their matches."""
    labels = first_alike(owners.tolist() if text_identities is None else text_identities)
    copies = first_alike(range(len(visuals)) if visual_identities is None else visual_identities)

    def labels_of(items: Indices, count: int) -> csr_array:
        return csr_array((np.ones(len(texts), bool), (items, labels)), (count, len(texts)))

    text_labels = labels_of(np.arange(len(texts)), len(texts))
    visual_labels = labels_of(copies[owners], len(visuals))[copies]
    return Side(texts, text_labels), Side(visuals, visual_labels)


def scored_sides(texts: Side, visuals: Side) -> tuple[Side, Side]:
    """For sides whose vectors are the rows and the columns of one matrix of scores."""
    return ScoredSide(texts.vectors, texts.labels), ScoredSide(visuals.vectors, visuals.labels)


def similarity(
    queries: Float[AnyArray, "queries *frames width"],
    candidates: Float[AnyArray, "candidates *frames width"],
) -> Float[AnyArray, "queries candidates"]:
    """One of the two may hold a vector for each frame."""
    if candidates.ndim == 3:
        return pooled_similarity(queries, candidates)
    if queries.ndim == 3:
        return pooled_similarity(candidates, queries).T
    return queries @ candidates.T


def pooled_similarity(
    texts: Float[AnyArray, "texts width"],
    frames: Float[AnyArray, "clips frames width"],
    temperature: float = FRAME_TEMPERATURE,
) -> Float[AnyArray, "texts clips"]:
    """The cosine of a text t with Σ_f w_f v_f, where w = softmax_f(t · v_f / temperature).

    The pooled vectors are never formed, since there would be one for each pair.
    """
    xp = texts.__array_namespace__()
    by_frame = xp.tensordot(frames, texts, axes=(2, 1))  # clips x frames x texts
    # A cosine has no scale, so the softmax needs no denominator.
    weights = xp.exp((by_frame - by_frame.max(axis=1, keepdims=True)) / temperature)
    overlaps = frames @ frames.transpose(0, 2, 1)  # v_f · v_g
    squared_norm = ((overlaps @ weights) * weights).sum(axis=1)
    return ((weights * by_frame).sum(axis=1) / xp.sqrt(xp.maximum(squared_norm, 1e-24))).T


def frames_of(*vectors: np.ndarray) -> int:
    """How many dot products the score of one pair takes."""
    return max(each.shape[1] if each.ndim == 3 else 1 for each in vectors)


def scores_by_query(
    queries: Side, gallery: Side, chosen: Indices
) -> Iterator[Float[np.ndarray, "candidates"]]:
    """All the scores of each chosen query, on the host."""
    size = max(1, BLOCK // (len(gallery.vectors) * frames_of(queries.vectors, gallery.vectors)))
    for start in range(0, len(chosen), size):
        rows = queries.vectors[chosen[start : start + size]]
        scores = rows if isinstance(queries, ScoredSide) else similarity(rows, gallery.vectors)
        # A product rounds a column by its place, so twins take the score of the first.
        yield from (scores - gallery.penalty)[:, gallery.twins]
