"""Recalls against plain sorting, in every order of the ties."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from vlmo_jax.evaluation import ranking
from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.recall import Ranks, recalls
from vlmo_jax.evaluation.reranking import rerank
from vlmo_jax.evaluation.similarity import scores_by_query, sides


def places_in_every_order(scores, right, added, shortlist):
    """Of each query's first right answer, by a stable sort of each order of the candidates."""
    orders, places = np.array(list(permutations(range(scores.shape[1])))), []

    def sort(orders, by):
        return np.take_along_axis(orders, np.argsort(-by[orders], kind="stable"), axis=1)

    for query in np.flatnonzero(right.any(axis=1)):
        ranked = sort(orders, scores[query])
        ranked[:, :shortlist] = sort(ranked[:, :shortlist], scores[query] + added[query])
        places.append(1 + right[query, ranked].argmax(axis=1))
    return np.array(places)


def assert_equal_to_every_order(ranks, places):
    for k in range(1, 9):
        np.testing.assert_allclose(ranks.within(k), np.mean(places <= k, axis=1), atol=1e-12)
    assert ranks.median() == np.median(places)


@pytest.mark.parametrize("seed", range(60))
def test_scores_are_the_mean_over_every_order_of_the_ties(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    on_the_device = seed % 7 == 0
    monkeypatch.setattr(ranking, "WORTH_COMPILING", 0 if on_the_device else np.inf)
    monkeypatch.setattr(ranking, "TILE", 4 if on_the_device else int(rng.integers(1, 8)))
    texts, visuals = (rng.integers(-1, 2, (count, 2)).astype("f") for count in (7, 5))
    owners, captions, copies = (rng.integers(5, size=count) for count in (7, 7, 5))
    right, identities = owners[:, None] == np.arange(5), [captions, copies][: seed % 3]
    if seed % 3 >= 1:
        right = (captions[:, None] == captions) @ right
    if seed % 3 == 2:
        right = right @ (copies[:, None] == copies)
    text_side, visual_side = sides(texts, visuals, owners, *identities)
    penalty = visuals.sum(axis=1) * (seed % 2)  # as a bank's, it is a function of the vector
    visual_side = replace(visual_side, penalty=penalty)
    scores, added = texts @ visuals.T, rng.integers(-1, 2, (7, 5)).astype("f")

    t2v, v2t = rank(text_side, visual_side)
    for ranks, both, matrix, is_right, extra in [
        (t2v, (text_side, visual_side), scores - penalty, right, added),
        (v2t, (visual_side, text_side), scores.T, right.T, added.T),
    ]:
        assert_equal_to_every_order(ranks, places_in_every_order(matrix, is_right, extra, 0))
        length = int(rng.integers(1, 8))
        reranked = rerank(ranks, *both, length, lambda q, c, extra=extra: extra[q, c])
        assert_equal_to_every_order(
            reranked, places_in_every_order(matrix, is_right, extra, length)
        )


@pytest.mark.parametrize("worth_compiling", [0, np.inf])
def test_equal_vectors_tie_in_any_tile(worth_compiling, monkeypatch):
    monkeypatch.setattr(ranking, "WORTH_COMPILING", worth_compiling)
    monkeypatch.setattr(ranking, "TILE", 37)
    rng = np.random.default_rng(0)
    kinds = rng.integers(9, size=101)
    texts, visuals = rng.normal(size=(101, 333)), rng.normal(size=(9, 333))[kinds]
    both = sides(texts.astype("f"), visuals.astype("f"), np.arange(101))
    assert (rank(*both)[0].tied == np.bincount(kinds)[kinds]).all()
    assert all(len(set(row)) == 9 for row in scores_by_query(*both, np.arange(101)))


@pytest.mark.parametrize("noise", [0, 1e-7])
def test_a_collapsed_model_scores_chance(noise):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=64) + noise * rng.normal(size=(2000, 64))).astype("f")
    t2v, v2t = rank(*sides(vectors[:1500], vectors[1500:], np.arange(1500) // 3))
    tolerance = 0.01 if noise else 1e-9
    assert t2v.within(10).mean() == pytest.approx(10 / 500, abs=tolerance)
    assert v2t.within(1).mean() == pytest.approx(3 / 1500, abs=tolerance)
    assert t2v.median() == pytest.approx(250.5, rel=10 * tolerance)


def test_recalls():
    ones = np.ones(4, int)
    ranks = Ranks(np.arange(4), np.array([0, 4, 9, 10]), ones, ones)
    assert recalls("t2v", ranks) == {"t2v_r1": 25, "t2v_r5": 50, "t2v_r10": 75, "t2v_medr": 7.5}
