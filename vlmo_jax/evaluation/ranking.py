"""Retrieval ranks and recalls, in blocks of bounded size. A tie never favours the right answer."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

BLOCK = 2**23  # scores held at once
RECALL_AT = (1, 5, 10)

Indices = Int[np.ndarray, "pairs"]
Rescore = Callable[[Indices, Indices], Float[np.ndarray, "pairs"]]  # for (query, candidate) pairs


class Side(NamedTuple):
    """The texts or the visuals. Two items match if they have a label in common."""

    vectors: Float[np.ndarray, "items width"]
    labels: csr_array  # bool, items x labels
    penalty: Float[np.ndarray, "items"] | float = 0.0  # taken from an item's score as a candidate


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


def ranks(
    queries: Side, gallery: Side, rerank: int = 0, rescore: Rescore | None = None
) -> Int[np.ndarray, "answerable"]:
    """The place, from 1, of each query's best match. Queries that have none are left out.

    With `rerank`, that many top candidates are put in order again with `rescore` added.
    """
    rows, results = max(1, BLOCK // len(gallery.vectors)), []
    members = gallery.labels.T.tocsr()
    for start in range(0, len(queries.vectors), rows):
        scores = queries.vectors[start : start + rows] @ gallery.vectors.T
        scores -= gallery.penalty
        right = (queries.labels[start : start + rows] @ members).toarray()
        places = _places(scores, right)
        if rerank and rescore:
            k = min(rerank, scores.shape[1])
            # Only a query with a match among its top k can change its place.
            movable = np.flatnonzero(right.any(axis=1) & (places <= k))
            # By falling score. Among equal scores the wrong ones come first, here too.
            top = np.lexsort((right[movable], -scores[movable]))[:, :k]
            extra = rescore(np.repeat(start + movable, k), top.ravel()).reshape(top.shape)
            shortlist = movable[:, None], top
            places[movable] = _places(scores[shortlist] + extra, right[shortlist])
        results.append(places[right.any(axis=1)])
    return np.concatenate(results)


def best_candidates(queries: Side, gallery: Side) -> Int[np.ndarray, "queries"]:
    """Each query's top hit."""
    rows = max(1, BLOCK // len(gallery.vectors))
    blocks = (queries.vectors[n : n + rows] for n in range(0, len(queries.vectors), rows))
    best = [(block @ gallery.vectors.T - gallery.penalty).argmax(axis=1) for block in blocks]
    return np.concatenate(best)


def _places(scores: np.ndarray, right: np.ndarray) -> Int[np.ndarray, "queries"]:
    best = np.max(scores, axis=1, keepdims=True, where=right, initial=-np.inf)
    beaten = scores < best  # false for a tie or a NaN, so neither favours the right answer
    return 1 + np.count_nonzero(~beaten & ~right, axis=1)


def recalls(direction: str, places: Int[np.ndarray, "queries"]) -> dict[str, float]:
    scores = {f"{direction}_r{k}": 100 * float(np.mean(places <= k)) for k in RECALL_AT}
    return scores | {f"{direction}_medr": float(np.median(places))}
