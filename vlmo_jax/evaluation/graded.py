"""nDCG@10, mAP and MRR, as trec_eval defines them.

A tie earns its mean over a random order of the tied, as in `recall.py`. The closed forms of those
means are McSherry and Najork's (ECIR 2008).
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vlmo_jax.evaluation.direction import Direction
from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.recall import chance_of_none
from vlmo_jax.evaluation.similarity import Indices

CUT = 10
NAMES = {"ndcg10": "nDCG@10", "map": "mAP", "mrr": "MRR"}


class Answers(NamedTuple):
    """Where each right answer of some queries stands."""

    query: Int[np.ndarray, "answers"]  # numbered from 0, and each has an answer
    grade: Float[np.ndarray, "answers"]
    above: Int[np.ndarray, "answers"]  # the candidates that score more
    tied: Int[np.ndarray, "answers"]  # those that score the same, itself included


def graded_marks(direction: Direction) -> dict[str, Marks]:
    """As in trec_eval, a query that was judged to have no right answer earns 0."""
    asked, values = direction.ranks.queries, np.zeros((len(NAMES), len(direction.owners)))
    for rows in direction.batches(np.arange(len(asked))):
        values[:, asked[rows]] = measures(_answers(direction, rows))
    return {name: Marks(each, direction.owners) for name, each in zip(NAMES, values, strict=True)}


def _answers(direction: Direction, rows: Indices) -> Answers:
    """Of the queries in these `rows` of the direction's ranks."""
    ranks, chosen = direction.ranks, direction.ranks.queries[rows]
    relevance = direction.relevance(chosen)
    if relevance.nnz == len(chosen) and not ranks.shortlists:  # each has one, which `ranks` places
        return Answers(np.arange(len(rows)), relevance.data, ranks.above[rows], ranks.tied[rows])
    found = []
    for number, (_, order, answers, grades) in enumerate(direction.scored(chosen)):
        ascending = np.sort(order)
        below = np.searchsorted(ascending, order[answers], "left")
        not_above = np.searchsorted(ascending, order[answers], "right")
        query = np.full(len(answers), number)
        found.append((query, grades, len(order) - not_above, not_above - below))
    return Answers(*map(np.concatenate, zip(*found, strict=True)))


def measures(answers: Answers) -> Float[np.ndarray, "3 queries"]:
    """Those of `NAMES`, from 0 to 1."""
    order = np.lexsort((answers.above, answers.query))
    answers = Answers(*(each[order] for each in answers))
    # The answers of one query that have as many candidates above them are one tie.
    tie = answers.query * (answers.above.max() + 1) + answers.above
    first_of_tie = np.searchsorted(tie, tie)
    right_tied = np.searchsorted(tie, tie, "right") - first_of_tie
    right_above = first_of_tie - np.searchsorted(answers.query, answers.query)
    precision = _average_precision(answers, right_above, right_tied)
    return np.stack([_ndcg(answers), precision, _reciprocal_rank(answers, right_tied)])


def _ndcg(answers: Answers) -> Float[np.ndarray, "queries"]:
    """Σ grade / log2(1 + place) over the first 10 places, as a share of the most that it can be."""
    query, grade, above, tied = answers
    summed = np.cumsum([0, *1 / np.log2(1 + np.arange(1, CUT + 1))])

    def mean_discount(above: np.ndarray, tied: np.ndarray | int) -> np.ndarray:
        return (summed[np.minimum(above + tied, CUT)] - summed[np.minimum(above, CUT)]) / tied

    best_first = grade[np.lexsort((-grade.astype(float), query))]
    ideally_above = np.arange(len(query)) - np.searchsorted(query, query)
    ideal = np.bincount(query, best_first * mean_discount(ideally_above, 1))
    return np.bincount(query, grade * mean_discount(above, tied)) / ideal


def _average_precision(
    answers: Answers, right_above: Indices, right_tied: Indices
) -> Float[np.ndarray, "queries"]:
    """The mean, over the right answers, of the share of right ones down to each.

    At place j of its tie, an answer has the precision (right_above + 1 + (j - 1) c) / (above + j),
    where c is the chance that another of the tied is right.
    """
    query, _, above, tied = answers
    harmonic = np.cumsum(np.append(0, 1 / np.arange(1, (above + tied).max() + 1)))
    mean_reciprocal = (harmonic[above + tied] - harmonic[above]) / tied
    chance = (right_tied - 1) / np.maximum(tied - 1, 1)
    precision = chance + (right_above + 1 - chance * (above + 1)) * mean_reciprocal
    return np.bincount(query, precision) / np.bincount(query)


def _reciprocal_rank(answers: Answers, right_tied: Indices) -> Float[np.ndarray, "queries"]:
    """1 / the place of the first right answer."""
    _, first = np.unique(answers.query, return_index=True)
    above, tied, right = answers.above[first], answers.tied[first], right_tied[first]
    reciprocal = 1 / (above + 1)
    for query in np.flatnonzero(tied > right):
        places = np.arange(tied[query] + 1)
        chances = -np.diff(chance_of_none(tied[query], right[query], places))
        reciprocal[query] = chances @ (1 / (above[query] + places[1:]))
    return reciprocal
