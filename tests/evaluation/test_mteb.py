"""mteb scores our models on a local task, and agrees with `evaluate`."""

import io

import jax
import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from vlmo_jax.pipeline.datasets import Dataset

pytestmark = pytest.mark.slow


@pytest.fixture
def mteb(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return pytest.importorskip("mteb")


def local_task(records):
    import datasets
    from mteb.mocks.mock_tasks.retrieval import MockAny2AnyRetrievalT2ITask

    class Toy(MockAny2AnyRetrievalT2ITask):
        def load_data(self, **_):
            ids = [each.id for each in records]
            queries = {"id": [f"q{x}" for x in ids], "text": [x.captions[0] for x in records]}
            corpus = {"id": ids, "image": [Image.open(io.BytesIO(x.frames[0])) for x in records]}
            test = {
                "queries": datasets.Dataset.from_dict(queries),
                "corpus": datasets.Dataset.from_dict(corpus),
                "relevant_docs": {f"q{each}": {each: 1} for each in ids},
                "top_ranked": None,
            }
            self.dataset, self.data_loaded = {"default": {"test": test}}, True

    return Toy()


def test_its_scores_are_ours_and_its_cache_tells_models_apart(mteb, trained, data_dir, tmp_path):
    model, toy, seen = vlmo_jax.load(trained), Dataset("toy", data_dir), set()
    rng = np.random.default_rng(0)
    other = model.with_params(jax.tree.map(lambda w: w + rng.normal(0, 0.2, w.shape), model.params))
    for each, dimensions in [(model, None), (model, 4), (other, None)]:
        encoder, task = (
            vlmo_jax.MtebEncoder(each, dimensions=dimensions),
            local_task(list(toy["test"])),
        )
        assert isinstance(encoder, mteb.EncoderProtocol)
        results = mteb.evaluate(encoder, task, cache=mteb.ResultCache(tmp_path), co2_tracker=False)
        theirs = results[0].scores["test"][0]
        ours = vlmo_jax.evaluate(each, toy, dimensions=dimensions).scores
        names = {"ndcg10": "ndcg_at_10", "map": "map_at_1000", "t2v_r5": "recall_at_5"}
        for our_name, name in names.items():
            assert ours[our_name] == pytest.approx(100 * theirs[name], abs=1e-3)
        seen.add(theirs["map_at_1000"])
    assert len(seen) == 3


def test_a_row_with_both_kinds_gets_their_sum(mteb, trained):
    model, picture = vlmo_jax.load(trained), Image.new("RGB", (16, 16), "red")
    text, image = model.embed_texts("red")[0], model.embed_images(picture)[0]
    batch = {"text": ["red", "", "red"], "image": [None, picture, picture]}
    expected = [text, image, (text + image) / np.linalg.norm(text + image)]
    np.testing.assert_allclose(vlmo_jax.MtebEncoder(model).encode([batch]), expected, atol=1e-5)
