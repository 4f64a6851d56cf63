"""Frames weighted by the query, against pooled vectors that are formed one by one."""

import json

import numpy as np
import pytest

import vlmo_jax
from vlmo_jax.evaluation import ranking, weighted_frames
from vlmo_jax.evaluation.ranking import pooled_similarity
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
    monkeypatch.setattr(ranking, "BLOCK", int(rng.integers(1, 200)))
    texts, frames = unit(rng.normal(size=(9, 6))), unit(rng.normal(size=(9, 1 + seed, 6)))
    expected, means = oracle(texts, frames), unit(frames.mean(axis=1))
    np.testing.assert_allclose(pooled_similarity(texts, frames), expected)
    np.testing.assert_allclose(pooled_similarity(texts, frames, np.inf), texts @ means.T)

    queries, clips = ranking.sides(texts, means, np.arange(9))
    clips, own = clips._replace(frames=frames), expected.diagonal()
    assert (ranking.ranks(queries, clips) == (expected >= own[:, None]).sum(axis=1)).all()
    assert (ranking.ranks(clips, queries) == (expected >= own).sum(axis=0)).all()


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

    ranked, scores_of = [], ranking.scores_of
    monkeypatch.setattr(ranking, "scores_of", lambda *x: ranked.append(scores_of(*x)) or ranked[-1])
    monkeypatch.setattr(weighted_frames, "BLOCK", 300)
    flags = f"--checkpoint={trained}", f"--data_dir={data_dir}", "--weight_frames"
    output = f"--output={tmp_path}/scores.json"
    assert vlmo("eval", "--dataset=toy_clips", "--query_bank=toy", output, *flags)[0] == 0
    np.testing.assert_allclose(ranked[0], expected, atol=1e-4)
    assert json.loads((tmp_path / "scores.json").read_text())["weight_frames"]
    assert "needs clips" in vlmo("eval", "--dataset=toy", *flags)[1]
