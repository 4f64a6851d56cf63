"""An objective's similarity ranks in validation and in `eval`, and `headline` chooses the step."""

import json
import runpy

import jax
import numpy as np
import pytest

import vlmo_jax
from tests.helpers import ROOT, shrink
from vlmo_jax.pipeline.datasets import Dataset

EXAMPLE = ROOT / "examples/late_interaction.py"


class BestPatch(vlmo_jax.SimilarityObjective):
    """It has no head, so any model can rank by it."""

    name = "best_patch"

    def embed_images(self, model, frames, keys):
        return {"patches": model.visual_tokens(frames, keys)}

    def embed_texts(self, model, tokens, lengths, keys):
        return model.text_tokens(tokens, lengths, keys)[:, 1]

    def similarity(self, model, texts, images):
        return (images["patches"] @ texts.T).max(axis=1).T


def places(scores):
    return (scores >= scores.diagonal()[:, None]).sum(axis=1)


def late_config(data_dir, **settings):
    config = shrink(runpy.run_path(str(EXAMPLE))["get_config"](), data_dir)
    config.update(dataset="toy", learning_rate=1e-2, eval_every=2, **settings)
    return config


def test_a_loaded_model_ranks_by_it(trained, data_dir):
    model = vlmo_jax.load(trained, objectives=[BestPatch()], batch_size=16)
    toy = Dataset("toy", data_dir)
    captions, pictures = zip(*((x.captions[0], x.frames[0]) for x in toy["test"]), strict=True)

    @jax.jit
    def tokens(pixels, words):
        bound = model.module.bind({"params": model.params})
        return bound.visual_tokens(pixels), bound.text_tokens(*words)

    patches, words = tokens(model.preprocess(pictures), model.tokenize(captions))
    expected = np.einsum("td,ipd->tip", words[:, 1], patches).max(axis=2)
    np.testing.assert_allclose(model.similarity(captions, pictures), expected, atol=1e-4)
    found = vlmo_jax.evaluate(model, toy)
    assert [row["rank"] for row in found.queries] == [*places(expected), *places(expected.T)]
    assert found.scores["similarity"] == "best_patch"
    best = [captions[each] for each in expected.argmax(axis=0)]
    assert model.classify(pictures, captions, "{}") == best
    classified = vlmo_jax.evaluate(model, toy, task="classification", templates="{}")
    assert [row["hits"][0] for row in classified.queries] == best
    for option in ({"dimensions": 4}, {"query_bank": "toy"}, {"weight_frames": True}):
        with pytest.raises(vlmo_jax.UserError, match="ranks by the similarity"):
            vlmo_jax.evaluate(model, toy, data_dir=data_dir, **option)


@pytest.mark.slow
def test_a_transposed_similarity_and_idle_vectors_are_refused(data_dir, tmp_path):
    class Transposed(BestPatch):
        def similarity(self, model, texts, images):
            return super().similarity(model, texts, images).T

    class Idle(BestPatch):
        uses_dual_encoder = True

    for objectives, words in [
        ([Transposed()], "a row for each text"),
        ([Idle()], "no loss would train the vectors"),
        ([BestPatch(), type("Other", (BestPatch,), {"name": "other"})()], "both bring"),
    ]:
        config = late_config(data_dir, objectives=[(1.0, each) for each in objectives])
        with pytest.raises(vlmo_jax.UserError, match=words):
            vlmo_jax.train(config, tmp_path / words)


@pytest.mark.slow
def test_the_best_step_follows_it_and_no_untrained_vector_is_scored(vlmo, data_dir, tmp_path):
    result = vlmo_jax.train(late_config(data_dir, headline="mrr"), tmp_path / "run")
    scored = {line["step"]: line["val/mrr"] for line in result.history if "val/mrr" in line}
    assert result.best_step == max(scored, key=scored.get)

    flags = f"--checkpoint={tmp_path}/run:best", "--dataset=toy", f"--data_dir={data_dir}"
    flags += "--split=val", f"--output={tmp_path}/scores.json", f"--baseline={tmp_path}/run"
    code, text = vlmo("eval", *flags)
    assert code == 1 and "eval --config" in text
    with pytest.raises(vlmo_jax.UserError, match="has no vectors"):
        vlmo_jax.load(tmp_path / "run").embed_texts("red")
    assert vlmo("eval", *flags, f"--config={EXAMPLE}")[0] == 0
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["mrr"] == pytest.approx(result.scores["val/headline"])
    assert scores["baseline"]["mrr"] == pytest.approx(scored[6])


@pytest.mark.slow
def test_headline_names_an_evaluators_score(data_dir, tmp_path):
    config, errors = late_config(data_dir, headline="-val/error"), iter([3, 1, 2])
    evaluators = [lambda model, records: {"first": 0, "error": next(errors)}]
    result = vlmo_jax.train(config, tmp_path, evaluators=evaluators)
    assert (result.best_step, result.scores["val/headline"]) == (4, -1)

    config.update(headline="t2v_medr", steps=8)
    with pytest.raises(vlmo_jax.UserError, match=r"best by -error, and this run .* by -t2v_medr"):
        vlmo_jax.train(config, tmp_path)
    with pytest.raises(vlmo_jax.UserError, match="Did you mean 't2v_r1'"):
        vlmo_jax.train(late_config(data_dir, headline="t2v_1"), tmp_path / "typo")
    assert not (tmp_path / "typo/metrics.jsonl").exists()


@pytest.mark.slow
@pytest.mark.parametrize("reads_vectors", [False, True])
def test_vectors_that_no_loss_reads_choose_no_step(reads_vectors, data_dir, tmp_path, capsys):
    class Mine(vlmo_jax.ContrastiveObjective):
        name = "mine"

        def embed(self, model, batch, keys):
            return {"patches": model.visual_tokens(batch.frames, keys)}

        def contrast(self, model, embedded, batch):
            return (
                embedded["text" if reads_vectors else "patches"].mean()
                / model.inverse_temperature()
            )

    config = late_config(data_dir, objectives=[(1.0, Mine())], steps=2)
    scores = vlmo_jax.train(config, tmp_path, evaluators=[lambda *_: {"own": -7}]).scores
    assert ("val/t2v_r1" in scores) == (scores["val/headline"] != -7) == reads_vectors
    assert ("no loss reads" in capsys.readouterr().err) != reads_vectors
    if not reads_vectors:
        with pytest.raises(vlmo_jax.UserError, match="has no vectors"):
            vlmo_jax.evaluate(tmp_path, "toy", data_dir=data_dir)
        with pytest.raises(vlmo_jax.UserError, match="has no vectors"):
            vlmo_jax.load(tmp_path).embed_texts("red")
