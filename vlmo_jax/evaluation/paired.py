"""The noise of a score, and of its change between two models, by the bootstrap.

A picture's captions succeed and fail together, so a draw takes whole records, with all their
queries. It is paired: both models are scored on the same draw. The gallery stays whole.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

DRAWS = 10_000
PICKS_AT_ONCE = 2**22


class Marks(NamedTuple):
    """What each query earned. Their weighted mean, in percent, is a score."""

    values: Float[np.ndarray, "queries"]
    owners: Int[np.ndarray, "queries"]  # the record that each query belongs to
    weights: Float[np.ndarray, "queries"] | float = 1.0

    @property
    def shares(self) -> Float[np.ndarray, "queries"]:
        weights = np.broadcast_to(self.weights, self.values.shape)
        return weights / weights.sum()

    @property
    def score(self) -> float:
        return 100 * float(np.average(self.values, weights=self.shares))


class Interval(NamedTuple):
    """A mean, with the ends of its 95% interval."""

    mean: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.mean:{form}} ({self.low:{form}} to {self.high:{form}})"


def mean_of(parts: Sequence[Marks]) -> Marks:
    """The marks of the mean of several scores."""
    columns = zip(*((each.values, each.owners, each.shares) for each in parts), strict=True)
    return Marks(*map(np.concatenate, columns))


def changes(ours: Mapping[str, Marks], baseline: Mapping[str, Marks]) -> dict[str, Interval]:
    """Of each score. Both models were given the same queries."""
    gains = [each._replace(values=each.values - baseline[x].values) for x, each in ours.items()]
    return dict(zip(ours, intervals(gains), strict=True))


def intervals(scores: Sequence[Marks]) -> list[Interval]:
    """The percentile interval of each score, from the same draws."""
    if not scores:
        return []
    records = np.unique(np.concatenate([each.owners for each in scores]))

    def by_record(marks: Marks, values: np.ndarray) -> Float[np.ndarray, "records"]:
        return np.bincount(np.searchsorted(records, marks.owners), values, len(records))

    earned = np.stack([by_record(each, each.shares * each.values) for each in scores], axis=1)
    weights = np.stack([by_record(each, each.shares) for each in scores], axis=1)

    rng, count, means = np.random.default_rng(0), len(records), []
    step = max(1, PICKS_AT_ONCE // count)
    for done in range(0, DRAWS, step):
        picks = rng.integers(count, size=(min(step, DRAWS - done), count))
        times = np.array([np.bincount(draw, minlength=count) for draw in picks], float)
        with np.errstate(invalid="ignore"):  # a draw may hold no query of one of the scores
            means.append(100 * (times @ earned) / (times @ weights))
    lows, highs = np.nanpercentile(np.concatenate(means), [2.5, 97.5], axis=0).tolist()
    return [Interval(each.score, *ends) for each, *ends in zip(scores, lows, highs, strict=True)]
