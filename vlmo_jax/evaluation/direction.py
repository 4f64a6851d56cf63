"""One direction of a search, once it is ranked: what each query found, and what that earns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.recall import RECALL_AT, Ranks
from vlmo_jax.evaluation.similarity import BLOCK, Indices, Side, scores_by_query
from vlmo_jax.inference.encoder import Visual

HITS = 10

Scores = Float[np.ndarray, "candidates"]


class Items(NamedTuple):
    """The texts, pictures or classes of one side, with what a person knows them by."""

    side: Side
    names: Sequence[str]  # a text itself, or the id of a picture's record
    show: Callable[[int], Visual] | None = None  # if they are pictures or clips


class Scored(NamedTuple):
    """All the candidates of one query."""

    scores: Scores
    order: Scores  # what they are sorted by: the scores, with a re-ranked shortlist lifted on top
    answers: Indices  # the right ones
    grades: Float[np.ndarray, "answers"]


class Hits(NamedTuple):
    """A query's first candidates, best first. Those that tie are in the split's order."""

    candidates: Indices
    scores: Scores
    right: Bool[np.ndarray, "candidates"]
    answer: int  # the best right one, wherever it stands


@dataclass(frozen=True)
class Direction:
    """Queries of one kind, each of which has ranked the same gallery."""

    name: str  # starts the names of its scores, as "t2v" does
    title: str
    queries: Items
    gallery: Items
    ranks: Ranks
    owners: Indices  # for each query, the record that it belongs to
    ids: Sequence[str]  # of the split's records
    grades: csr_array | None = None  # queries x candidates, where some answers count for more

    def marks(self, values: Float[np.ndarray, "queries"]) -> Marks:
        """`values` are of the queries in `ranks`."""
        return Marks(values, self.owners[self.ranks.queries])

    def recall_marks(self) -> dict[str, Marks]:
        return {f"{self.name}_r{k}": self.marks(self.ranks.within(k)) for k in RECALL_AT}

    def batches(self, chosen: Indices) -> list[Indices]:
        """So few queries in each that all their candidates fit in memory."""
        size = max(1, BLOCK // len(self.gallery.names))
        return [chosen[start : start + size] for start in range(0, len(chosen), size)]

    def relevance(self, chosen: Indices) -> csr_array:
        """The grade of each right answer of these queries."""
        if self.grades is not None:
            return self.grades[chosen]
        return (self.queries.side.labels[chosen] @ self.gallery.side.labels.T).tocsr()

    def scored(self, chosen: Indices) -> Iterator[Scored]:
        for batch in self.batches(chosen):
            relevance = self.relevance(batch)
            answers = np.split(relevance.indices, relevance.indptr[1:-1])
            grades = np.split(relevance.data, relevance.indptr[1:-1])
            rows = scores_by_query(self.queries.side, self.gallery.side, batch)
            for query, scores, *right in zip(batch.tolist(), rows, answers, grades, strict=True):
                yield Scored(*self._reranked(query, scores), *right)

    def _reranked(self, query: int, scores: Scores) -> tuple[Scores, Scores]:
        if query not in self.ranks.shortlists:
            return scores, scores
        shortlist, rescored = self.ranks.shortlists[query]
        order, scores = scores.astype(float), scores.copy()
        order[shortlist] = order.max() + 1 + (rescored.astype(float) - rescored.min())
        scores[shortlist] = rescored
        return scores, order

    def hits(self, chosen: Indices, count: int = HITS) -> Iterator[Hits]:
        count = min(count, len(self.gallery.names))
        for scores, order, answers, _ in self.scored(chosen):
            contenders = np.flatnonzero(order >= np.partition(order, -count)[-count])
            first = contenders[np.argsort(-order[contenders], kind="stable")[:count]]
            right = (first[:, None] == answers).any(axis=1)
            yield Hits(first, scores[first], right, int(answers[order[answers].argmax()]))

    def rows(self) -> list[dict[str, Any]]:
        """One for each query that has a right answer."""
        chosen, places = self.ranks.queries, self.ranks.places().tolist()
        return [
            {
                "direction": self.name,
                "id": self.ids[self.owners[query]],
                "query": self.queries.names[query],
                "rank": place,
                "hits": [self.gallery.names[hit] for hit in hits.candidates.tolist()],
                "scores": hits.scores.astype(float).round(5).tolist(),
                "right": hits.right.tolist(),
            }
            for query, place, hits in zip(chosen.tolist(), places, self.hits(chosen), strict=True)
        ]
