import numpy as np
import pytest

from vlmo_jax.evaluation import ranking
from vlmo_jax.evaluation.ranking import ranks, recalls, sides


def by_sorting(scores, right, extra=None, k=0):
    """Wrong candidates go first among equals."""
    places = []
    for query in np.flatnonzero(right.any(axis=1)):
        order = sorted(range(scores.shape[1]), key=lambda c: (-scores[query, c], right[query, c]))
        order[:k] = sorted(order[:k], key=lambda c: (-(scores + extra)[query, c], right[query, c]))
        places.append(1 + list(right[query, order]).index(True))
    return places


@pytest.mark.parametrize("seed", range(12))
def test_ranks_in_blocks_against_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(ranking, "BLOCK", 100)
    rng = np.random.default_rng(seed)
    texts, visuals = (rng.integers(-2, 3, (n, 3)).astype("f") for n in (40, 15))  # many ties
    owners, captions = rng.integers(15, size=40), rng.integers(25, size=40)
    right = owners[:, None] == np.arange(15)
    if by_caption := seed % 2:
        right = (captions[:, None] == captions) @ right
    text_side, visual_side = sides(texts, visuals, owners, list(captions) if by_caption else None)
    scores, extra, k = texts @ visuals.T, rng.integers(-3, 4, (40, 15)), [0, 4, 99][seed % 3]
    t2v = ranks(text_side, visual_side, k, lambda t, v: extra[t, v])
    v2t = ranks(visual_side, text_side, k, lambda v, t: extra[t, v])
    assert list(t2v) == by_sorting(scores, right, extra, k)
    assert list(v2t) == by_sorting(scores.T, right.T, extra.T, k)


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_a_collapsed_model_scores_nothing(value):
    texts, visuals = sides(np.full((60, 4), value), np.full((20, 4), value), np.arange(60) // 3)
    assert set(ranks(texts, visuals)) == {20} and set(ranks(visuals, texts)) == {58}


def test_recalls():
    expected = {"t2v_r1": 25.0, "t2v_r5": 50.0, "t2v_r10": 75.0, "t2v_medr": 7.5}
    assert recalls("t2v", np.array([1, 5, 10, 11])) == expected
