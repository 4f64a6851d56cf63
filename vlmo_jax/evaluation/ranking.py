"""Retrieval ranks and recalls, in blocks of bounded size. A tie never favours the right answer."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import softmax

BLOCK = 2**23  # scores held at once
RECALL_AT = (1, 5, 10)
FRAME_TEMPERATURE = 0.1  # chosen on validation clips, by benchmarks/video.py

Indices = Int[np.ndarray, "pairs"]
Rescore = Callable[[Indices, Indices], Float[np.ndarray, "pairs"]]  # for (query, candidate) pairs


class Side(NamedTuple):
    """The texts or the visuals. Two items match if they have a label in common."""

    vectors: Float[np.ndarray, "items width"]
    labels: csr_array  # bool, items x labels
    penalty: Float[np.ndarray, "items"] | float = 0.0  # taken from an item's score as a candidate
    frames: Float[np.ndarray, "items frames width"] | None = None  # if each text pools them itself


def sides(
    texts: Float[np.ndarray, "texts width"],
    visuals: Float[np.ndarray, "visuals width"],
    owners: Int[np.ndarray, "texts"],
    identities: Sequence[Hashable] | None = None,
) -> tuple[Side, Side]:
    """A text matches its owner, and the owner of any text with the same identity."""
    numbers: dict[Hashable, int] = {}
    names = owners.tolist() if identities is None else identities
    labels = [numbers.setdefault(name, len(numbers)) for name in names]

    def side(vectors: np.ndarray, items: np.ndarray) -> Side:
        shape = (len(vectors), len(numbers))
        return Side(vectors, csr_array((np.ones(len(labels), bool), (items, labels)), shape))

    return side(texts, np.arange(len(texts))), side(visuals, owners)


def pooled_similarity(
    texts: Float[np.ndarray, "texts width"],
    frames: Float[np.ndarray, "clips frames width"],
    temperature: float = FRAME_TEMPERATURE,
) -> Float[np.ndarray, "texts clips"]:
    """The cosine of a text t with Σ_f w_f v_f, where w = softmax_f(t · v_f / temperature).

    The pooled vectors are never formed, since there would be one for each pair.
    """
    similarity = np.einsum("td,cfd->ctf", texts, frames, optimize=True)
    weights = softmax(similarity / temperature, axis=-1)
    overlaps = frames @ frames.transpose(0, 2, 1)  # v_f · v_g
    squared_norm = ((weights @ overlaps) * weights).sum(axis=-1)
    return ((weights * similarity).sum(axis=-1) / np.sqrt(squared_norm)).T


def scores_of(queries: Side, gallery: Side, rows: slice) -> Float[np.ndarray, "rows candidates"]:
    """What the gallery is ranked by, for those queries."""
    if gallery.frames is not None:
        scores = pooled_similarity(queries.vectors[rows], gallery.frames)
    elif queries.frames is not None:
        scores = pooled_similarity(gallery.vectors, queries.frames[rows]).T
    else:
        scores = queries.vectors[rows] @ gallery.vectors.T
    scores -= gallery.penalty
    return scores


def _blocks(queries: Side, gallery: Side) -> list[slice]:
    """Of the queries, each with about `BLOCK` dot products."""
    frames = max(1 if side.frames is None else side.frames.shape[1] for side in (queries, gallery))
    size = max(1, BLOCK // (len(gallery.vectors) * frames))
    return [slice(start, start + size) for start in range(0, len(queries.vectors), size)]


def ranks(
    queries: Side, gallery: Side, rerank: int = 0, rescore: Rescore | None = None
) -> Int[np.ndarray, "answerable"]:
    """The place, from 1, of each query's best match. Queries that have none are left out.

    With `rerank`, that many top candidates are put in order again with `rescore` added.
    """
    members, results = gallery.labels.T.tocsr(), []
    for rows in _blocks(queries, gallery):
        scores = scores_of(queries, gallery, rows)
        right = (queries.labels[rows] @ members).toarray()
        places = _places(scores, right)
        if rerank and rescore:
            k = min(rerank, scores.shape[1])
            # Only a query with a match among its top k can change its place.
            movable = np.flatnonzero(right.any(axis=1) & (places <= k))
            # By falling score. Among equal scores the wrong ones come first, here too.
            top = np.lexsort((right[movable], -scores[movable]))[:, :k]
            extra = rescore(np.repeat(rows.start + movable, k), top.ravel()).reshape(top.shape)
            shortlist = movable[:, None], top
            places[movable] = _places(scores[shortlist] + extra, right[shortlist])
        results.append(places[right.any(axis=1)])
    return np.concatenate(results)


def best_candidates(queries: Side, gallery: Side) -> Int[np.ndarray, "queries"]:
    """Each query's top hit."""
    best = [scores_of(queries, gallery, rows).argmax(axis=1) for rows in _blocks(queries, gallery)]
    return np.concatenate(best)


def _places(scores: np.ndarray, right: np.ndarray) -> Int[np.ndarray, "queries"]:
    best = np.max(scores, axis=1, keepdims=True, where=right, initial=-np.inf)
    beaten = scores < best  # false for a tie or a NaN, so neither favours the right answer
    return 1 + np.count_nonzero(~beaten & ~right, axis=1)


def recalls(direction: str, places: Int[np.ndarray, "queries"]) -> dict[str, float]:
    scores = {f"{direction}_r{k}": 100 * float(np.mean(places <= k)) for k in RECALL_AT}
    return scores | {f"{direction}_medr": float(np.median(places))}
