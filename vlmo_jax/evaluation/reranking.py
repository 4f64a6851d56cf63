"""`--rerank`: a shortlist of top candidates is put in order again, with a second score added.

Candidates that tie for the shortlist's last places, its edge, get them by chance. So all of them
are scored again, and the recall is the mean over which of them get in.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from math import comb
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from vlmo_jax.evaluation.recall import Ranks, chance_of_none
from vlmo_jax.evaluation.similarity import Indices, Side, scores_by_query

Rescore = Callable[[Indices, Indices], Float[np.ndarray, "pairs"]]  # for (query, candidate) pairs


class Tie(NamedTuple):
    """One or more candidates that are equal in both scores."""

    size: int
    right: int
    on_edge: bool


def rerank(ranks: Ranks, queries: Side, gallery: Side, length: int, rescore: Rescore) -> Ranks:
    """With shortlists of that `length`. The places after them stay as they are."""
    length = min(length, len(gallery.vectors))
    chosen, shortlists, first_scores = ranks.queries, [], []
    for scores in scores_by_query(queries, gallery, chosen):
        shortlists.append(np.flatnonzero(scores >= np.partition(scores, -length)[-length]))
        first_scores.append(scores[shortlists[-1]])

    sizes = list(map(len, shortlists))
    pairs = np.repeat(chosen, sizes), np.concatenate(shortlists)
    matches = (queries.labels[pairs[0]] * gallery.labels[pairs[1]]).sum(axis=1) > 0
    added, right = (np.split(each, np.cumsum(sizes)[:-1]) for each in (rescore(*pairs), matches))
    within, rescored = np.zeros((len(chosen), length)), {}
    for row, query in enumerate(chosen.tolist()):
        within[row] = _chances_within(_ties(first_scores[row], added[row], right[row]), length)
        rescored[query] = shortlists[row], first_scores[row] + added[row]
    return replace(ranks, reranked=within, shortlists=rescored)


def _ties(
    scores: Float[np.ndarray, "shortlist"],
    added: Float[np.ndarray, "shortlist"],
    right: Bool[np.ndarray, "shortlist"],
) -> list[Tie]:
    """In their new order. The first score decides between equal sums, as in a stable sort."""
    candidates = zip((scores + added).tolist(), scores.tolist(), right.tolist(), strict=True)
    ties, edge = [], scores.min().item()
    for (_, score), equals in groupby(sorted(candidates, reverse=True), lambda each: each[:2]):
        are_right = [is_right for _, _, is_right in equals]
        ties.append(Tie(len(are_right), sum(are_right), score == edge))
    return ties


def _chances_within(ties: Sequence[Tie], length: int) -> Float[np.ndarray, "length"]:
    """Of a right answer in the top 1, the top 2, and so on. It fills the places tie by tie."""
    first_right_at = np.zeros(length)
    all_wrong = {0: 1.0}  # the chance that so many places are filled, all by wrong answers
    edge_left = sum(tie.size for tie in ties if tie.on_edge)
    others_left = sum(tie.size for tie in ties) - edge_left
    for tie in ties:
        before, all_wrong = all_wrong, defaultdict(float)
        for filled, chance in before.items():
            free = length - filled - others_left  # for those on the edge
            entries = _drawn(tie.size, edge_left, free) if tie.on_edge else {tie.size: 1.0}
            for count, share in entries.items():
                none = chance * share * chance_of_none(tie.size, tie.right, np.arange(count + 1))
                first_right_at[filled : filled + count] -= np.diff(none)
                if none[-1]:
                    all_wrong[filled + count] += none[-1]
        if tie.on_edge:
            edge_left -= tie.size
        else:
            others_left -= tie.size
    return np.cumsum(first_right_at)


def _drawn(marked: int, total: int, draws: int) -> dict[int, float]:
    """The chance of each number of marked items among `draws` of `total`."""
    counts = range(max(0, draws + marked - total), min(marked, draws) + 1)
    return {
        n: comb(marked, n) * comb(total - marked, draws - n) / comb(total, draws) for n in counts
    }
