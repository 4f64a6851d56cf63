"""`evaluate`, its baseline and its report, against NumPy and SciPy on what `load` gives."""

import gc
import json
import tempfile
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from scipy import stats

import vlmo_jax
from tests.helpers import noise_picture, toy_config, write_video
from vlmo_jax.data import Example, build
from vlmo_jax.evaluation.paired import Marks, changes
from vlmo_jax.pipeline.datasets import Dataset

MARKUP = '</b><script>alert(1)</script><img src="x"> &amp; red'


@pytest.fixture(scope="module")
def model(trained):
    return vlmo_jax.load(trained)


def disturbed(model):
    rng = np.random.default_rng(0)
    return model.with_params(jax.tree.map(lambda w: w + rng.normal(0, 0.2, w.shape), model.params))


@pytest.fixture(scope="module")
def other(model):
    return disturbed(model)


@pytest.fixture(scope="module")
def toy(data_dir):
    return Dataset("toy", data_dir)


def sides_of(toy):
    records = list(toy["test"])
    return [each.captions[0] for each in records], [each.frames[0] for each in records]


def places(scores):
    return (scores >= scores.diagonal()[:, None]).sum(axis=1)


@pytest.mark.parametrize("dimensions", [None, 5])
def test_scores_and_queries(dimensions, model, other, toy):
    found = vlmo_jax.evaluate(model, toy, baseline=other, dimensions=dimensions)
    (captions, pictures), ids = sides_of(toy), [each.id for each in toy["test"]]

    def cosines(model):
        texts, images = model.embed_texts(captions), model.embed_images(pictures)
        texts, images = (x[:, :dimensions] for x in (texts, images))
        texts, images = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (texts, images))
        np.testing.assert_allclose(model.embed_texts(captions, dimensions=dimensions), texts, 1e-5)
        np.testing.assert_allclose(
            model.embed_images(pictures, dimensions=dimensions), images, 1e-5
        )
        return texts @ images.T

    ours, theirs = cosines(model), cosines(other)
    ranks, before = (np.concatenate([places(x), places(x.T)]) for x in (ours, theirs))
    assert [row["rank"] for row in found.queries] == ranks.tolist() != before.tolist()
    assert [row["baseline_rank"] for row in found.queries] == before.tolist()
    assert [row["query"] for row in found.queries] == captions + ids
    for row, scores, own in zip(found.queries, ours, ids, strict=False):
        first = np.argsort(-scores)[:10]
        assert row["hits"] == [ids[hit] for hit in first] and row["id"] == own
        assert row["scores"] == pytest.approx(scores[first], abs=1e-4)
        assert row["right"] == [hit == own for hit in row["hits"]]

    mean, baseline = (100 * np.mean(x[:, None] <= [1, 5, 10]) for x in (ranks, before))
    assert found.scores["mean_recall"] == pytest.approx(mean)
    assert found.scores["mrr"] == pytest.approx(100 * np.mean(1 / ranks[:24]))
    assert found.changes["mean_recall"].mean == pytest.approx(mean - baseline)
    for name, change in found.changes.items():
        assert change.mean == pytest.approx(found.scores[name] - found.baseline.scores[name])
        assert change.low <= change.mean <= change.high and f"{change:+.1f}" in str(found)


def test_rows_are_scored_as_their_dataset_is_and_leave_nothing(model, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = [{"image": x.frames[0], "caption": x.captions[0]} for x in toy["test"]]
    found = vlmo_jax.evaluate(model, iter(rows))
    assert found.scores == vlmo_jax.evaluate(model, toy).scores and "data:image" in found.report()
    del found
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_an_interval_is_paired_and_draws_whole_records():
    rng = np.random.default_rng(0)
    before = (rng.random(200) < 0.5).astype(float)
    after = np.where(rng.random(200) < 0.2, 1 - before, before)
    # Five captions that fail together say no more than one does.
    marks = ({"r1": Marks(x.repeat(5), np.arange(200).repeat(5))} for x in (after, before))
    ours = changes(*marks)["r1"]
    theirs = stats.bootstrap([100 * (after - before)], np.mean, method="percentile", random_state=1)
    assert (ours.low, ours.high) == pytest.approx(theirs.confidence_interval, abs=0.51)


def test_reranked_queries_are_in_their_new_order(model, toy):
    plain, found = vlmo_jax.evaluate(model, toy), vlmo_jax.evaluate(model, toy, rerank=4)
    pairs = list(zip(plain.queries, found.queries, strict=True))
    assert any(before["hits"] != after["hits"] for before, after in pairs)
    for before, after in pairs:
        assert set(before["hits"][:4]) == set(after["hits"][:4])
        assert before["hits"][4:] == after["hits"][4:]
        assert after["scores"][:4] == sorted(after["scores"][:4], reverse=True)
        assert after["rank"] == (
            after["right"].index(True) + 1 if any(after["right"]) else before["rank"]
        )
    reciprocal = [1 / row["rank"] for row in found.queries[:24]]
    assert found.scores["mrr"] == pytest.approx(100 * np.mean(reciprocal))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)


def test_the_command_writes_and_replaces_its_files(vlmo, trained, other, tmp_path):
    examples = []
    for number in range(8):
        noise_picture(number).save(file := tmp_path / f"{number}.png")
        caption = f"{'blue ' * number}{MARKUP}"
        examples.append(Example(f'"><i>{number}', "test", [file], [caption]))
    build(examples.copy, "odd", str(tmp_path))
    other.save(tmp_path / "other")
    files = {"output": "s.json", "predictions": "p.json", "report": "r.html"}
    flags = [f"--{flag}={tmp_path / name}" for flag, name in files.items()]
    flags += [f"--checkpoint={trained}", "--dataset=odd", f"--data_dir={tmp_path}"]
    for _ in range(2):
        code, text = vlmo("eval", *flags, f"--baseline={tmp_path}/other")
        assert code == 0 and "95% interval" in text, text

    found = vlmo_jax.evaluate(trained, "odd", baseline=other, data_dir=tmp_path)
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores.items() >= found.scores.items() and scores["baseline"] == found.baseline.scores
    assert scores["changes"]["map"] == found.changes["map"]._asdict()
    assert json.loads((tmp_path / "p.json").read_text()) == found.queries

    page = Page((tmp_path / "r.html").read_text())
    assert not {"script", "i", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert sources and all(each.startswith("data:image/") for each in sources)
    worst = max(found.queries[:8], key=lambda row: row["rank"])
    gained = sum(row["rank"] < row["baseline_rank"] for row in found.queries[:8])
    assert worst["query"] in page.words
    assert f"Gained: {gained} of 8 queries rank better" in page.words

    found.save_report(tmp_path / "r.html")
    (theirs := tmp_path / "index.html").write_text("<!DOCTYPE html>")
    assert "would overwrite" in vlmo("eval", *flags, f"--report={theirs}")[1]
    with pytest.raises(vlmo_jax.UserError, match="is no report"):
        found.save_report(theirs)


def test_classify_gives_the_nearest_label_of_pictures_and_videos(model, toy, tmp_path):
    labels, (_, pictures) = ["red_circle", "blue square", "left"], sides_of(toy)
    video = write_video(tmp_path / "clip.mp4")
    images = np.concatenate([model.embed_videos(video), model.embed_images(pictures)])
    texts = model.embed_texts([f"a photo of a {x}." for x in ("red circle", "blue square", "left")])
    expected = [labels[best] for best in (images @ texts.T).argmax(axis=1)]
    assert model.classify([video, *pictures], labels) == expected
    cosines = model.embed_texts(labels) @ images.T
    np.testing.assert_allclose(model.similarity(labels, [video, *pictures]), cosines, atol=1e-5)
    assert model.classify([], labels) == []
    for wrong in ({"labels": "cat"}, {"labels": [0, 1]}, {"labels": labels, "templates": "a"}):
        with pytest.raises(vlmo_jax.UserError):
            model.classify(pictures, **wrong)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"postives": "caption"}, "Did you mean 'positives'"),
        ({"positives": "all"}, "Choose from: caption, picture"),
        ({"rerank": -1}, "whole number"),
        ({"beams": 2}, "does not apply"),
        ({"task": "vqa", "dimensions": 4}, "does not apply"),
        ({"task": "search"}, "Unknown task"),
        ({"dimensions": 17}, "from 1 to 16"),
        ({"dtype": "float32"}, "loaded already"),
        ({"baseline": 3}, "what `load` gives"),
        ({"split": "tset"}, "Did you mean 'test'"),
    ],
)
def test_mistakes(options, words, model, toy):
    with pytest.raises(vlmo_jax.UserError, match=words):
        vlmo_jax.evaluate(model, toy, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "loss", "dataset", "score"),
    [
        ("classification", "itc", "toy", "mean_per_class"),
        ("vqa", "vqa", "toy", "accuracy"),
        ("nlvr2", "nlvr2", "toy_pairs", "accuracy"),
        ("captioning", "caption", "toy", "cider"),
    ],
)
def test_each_task_compares_with_a_baseline(task, loss, dataset, score, data_dir, tmp_path):
    config = toy_config(data_dir)
    config.loss.update({"itc": 0.0, "itm": 0.0, "mlm": 0.0, loss: 1.0})
    config.update(dataset=dataset, eval_every=0)
    config.model.min_answer_count = 1
    vlmo_jax.train(config, tmp_path)
    model = vlmo_jax.load(tmp_path)
    found = vlmo_jax.evaluate(
        model, dataset, "val", task=task, baseline=disturbed(model), data_dir=data_dir
    )
    change = found.changes[score]
    assert change.mean == pytest.approx(found.scores[score] - found.baseline.scores[score])
    assert f"{change:+.1f}" in found.report() and len(found.queries) >= 24
