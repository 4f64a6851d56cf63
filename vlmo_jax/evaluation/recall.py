"""Recalls and the median rank. A tie earns its mean over a random order of the tied."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.special import gammaln

RECALL_AT = (1, 5, 10)


@dataclass(frozen=True)
class Ranks:
    """Where the best right answer stands, for each query that has a right answer."""

    queries: Int[np.ndarray, "queries"]  # their numbers
    above: Int[np.ndarray, "queries"]  # the candidates that score more than that answer
    tied: Int[np.ndarray, "queries"]  # those that score the same, itself included
    right: Int[np.ndarray, "queries"]  # the right answers among the tied
    reranked: Float[np.ndarray, "queries shortlist"] | None = None  # `within` 1, 2, and so on
    # By query, the candidates that were re-ranked and their new scores.
    shortlists: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def within(self, k: int) -> Float[np.ndarray, "queries"]:
        """The chance of a right answer among the top k. Without a tie it is 0 or 1."""
        if self.reranked is not None and k <= self.reranked.shape[1]:
            return self.reranked[:, k - 1]
        return 1 - chance_of_none(self.tied, self.right, k - self.above)

    def recall(self, k: int) -> float:
        """In percent."""
        return 100 * float(self.within(k).mean())

    def places(self) -> Float[np.ndarray, "queries"]:
        """The rank of the first right answer, from 1. In a tie, it is the mean over all orders."""
        places = self.above + (self.tied + 1) / (self.right + 1)
        if self.reranked is None:
            return places
        # A mean rank is 1 + Σ_k (1 - within(k)), and re-ranking changes only the first terms.
        for k, after in enumerate(self.reranked.T, start=1):
            places += 1 - chance_of_none(self.tied, self.right, k - self.above) - after
        return places.round(6)

    def median(self) -> float:
        """Of the ranks of all queries in all orders, which is where the recall passes a half."""
        shortlist = 0 if self.reranked is None else self.reranked.shape[1]
        places = range(1, max(shortlist, (self.above + self.tied).max()) + 1)

        def recall(k: int) -> float:
            return round(self.recall(k), 6)  # so that a half is found to be a half

        lower = places[bisect_left(places, 50.0, key=recall)]
        upper = places[bisect_right(places, 50.0, key=recall)]
        return (lower + upper) / 2


def chance_of_none(tied: ArrayLike, right: ArrayLike, first: ArrayLike) -> np.ndarray:
    """That the `first` of `tied` shuffled candidates hold none of the `right` ones.

    It is C(wrong, first) / C(tied, first), taken in logarithms since those numbers are huge.
    """
    first = np.clip(first, 0, tied)

    def log_arrangements(items: np.ndarray) -> np.ndarray:
        # With too few items there are none: gammaln(0) is infinite.
        return gammaln(items + 1) - gammaln(np.maximum(items - first + 1, 0))

    return np.exp(log_arrangements(np.subtract(tied, right)) - log_arrangements(np.asarray(tied)))


def recalls(direction: str, ranks: Ranks) -> dict[str, float]:
    scores = {f"{direction}_r{k}": ranks.recall(k) for k in RECALL_AT}
    return scores | {f"{direction}_medr": ranks.median()}
