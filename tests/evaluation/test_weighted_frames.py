"""Frames weighted by the query, against pooled vectors that are formed one by one."""

import json

import numpy as np
import pytest

import vlmo_jax
from vlmo_jax.evaluation import gallery, query_bank, ranking
from vlmo_jax.evaluation.similarity import pooled_similarity, scores_by_query, sides
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.pipeline.datasets import Dataset


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def oracle(texts, clips):
    def score(text, frames):
        return text @ unit(np.exp(frames @ text / 0.1) @ frames)

    return np.array([[score(text, frames) for frames in clips] for text in texts])


@pytest.mark.parametrize("seed", range(5))
def test_ranks_in_both_directions_and_any_block(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(ranking, "TILE", int(rng.integers(1, 30)))
    monkeypatch.setattr(ranking, "WORTH_COMPILING", 0 if seed == 3 else np.inf)
    texts, frames = unit(rng.normal(size=(9, 6))), unit(rng.normal(size=(9, 1 + seed, 6)))
    expected, means = oracle(texts, frames), unit(frames.mean(axis=1))
    np.testing.assert_allclose(pooled_similarity(texts, frames), expected)
    np.testing.assert_allclose(pooled_similarity(texts, frames, np.inf), texts @ means.T)

    (t2v, v2t), own = ranking.rank(*sides(texts, frames, np.arange(9))), expected.diagonal()
    assert (t2v.above == (expected > own[:, None]).sum(axis=1)).all() and (t2v.tied == 1).all()
    assert (v2t.above == (expected > own).sum(axis=0)).all() and (v2t.tied == 1).all()

    t2v, _ = ranking.rank(*sides(texts, frames[[0, 1, 2] * 3], np.arange(9)))
    assert (t2v.tied == 3).all()


def test_eval_weights_frames_for_the_queries_and_the_bank(
    trained, data_dir, vlmo, tmp_path, monkeypatch
):
    model, split = vlmo_jax.load(trained), Dataset("toy_clips", data_dir)["test"]
    queries = [record.captions[0] for record in split]
    bank = {text for record in Dataset("toy", data_dir)["train"] for text in record.captions}
    frames = [each.frames[n] for each in split for n in sample_indices(len(each.frames), 4)]
    clips = model.embed_images(frames).reshape(len(split), 4, -1)
    nearest = np.sort(oracle(model.embed_texts(bank - set(queries)), clips), axis=0)[-16:]
    expected = oracle(model.embed_texts(queries), clips) - 0.75 * nearest.mean(axis=0)

    ranked = []
    monkeypatch.setattr(gallery, "rank", lambda *both: ranked.extend(both) or ranking.rank(*both))
    monkeypatch.setattr(query_bank, "BLOCK", 300)
    flags = f"--checkpoint={trained}", f"--data_dir={data_dir}", "--weight_frames"
    output = f"--output={tmp_path}/scores.json"
    assert vlmo("eval", "--dataset=toy_clips", "--query_bank=toy", output, *flags)[0] == 0
    scores = list(scores_by_query(*ranked, np.arange(len(queries))))
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert json.loads((tmp_path / "scores.json").read_text())["weight_frames"]
    assert "needs clips" in vlmo("eval", "--dataset=toy", *flags)[1]
