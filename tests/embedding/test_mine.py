from dataclasses import replace

import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import BERT, VIT, pair, random_bundle
from tests.helpers import encoded, noise_picture
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.commands import mine as command
from vlmo_jax.data import prepare
from vlmo_jax.data.writing.writer import Draft
from vlmo_jax.embedding import negatives
from vlmo_jax.embedding.mining import mine
from vlmo_jax.pipeline.datasets import Dataset

WORDS = ["a", "dog", "on", "the", "beach", "exit"]
CAPTIONS = [f"{first} {second}" for first in WORDS for second in WORDS]
SCALE = 500


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    bundle, folder = random_bundle(pair(VIT, BERT)), tmp_path_factory.mktemp("model")
    bundle.weights["itc_log_scale"] = np.array(np.log(SCALE), np.float32)
    write_export(bundle, folder)
    return folder


@pytest.fixture(scope="module")
def model(checkpoint):
    return vlmo_jax.load(checkpoint)


@pytest.fixture
def data(tmp_path):
    """Ten pictures with two captions, a copy of one, one with none, a broken one, and val."""
    pictures = [encoded(noise_picture(number)) for number in range(14)]
    rows = [(f"{n // 2}.png", pictures[n // 2], CAPTIONS[n], "train") for n in range(20)]
    rows += [
        ("copy.png", pictures[0], CAPTIONS[20], "train"),
        ("bare.png", pictures[10], "", "train"),
    ]
    rows += [("broken.png", b"\0", "a", "train")]
    rows += [(f"{n}.png", pictures[n], CAPTIONS[n + 20], "val") for n in (11, 12, 13)]
    for name, content, _, _ in rows:
        (tmp_path / name).write_bytes(content)
    lines = [f"{name},{caption},{split},{n:03}" for n, (name, _, caption, split) in enumerate(rows)]
    (tmp_path / "t.csv").write_text("\n".join(["file,caption,split,sku", *lines]))
    return prepare(tmp_path / "t.csv", "shop", columns=["sku"], data_dir=tmp_path / "data")


@pytest.mark.parametrize(("seed", "texts"), [(0, 45), (1, 16), (2, 2)])
def test_tiles_give_what_one_matrix_does(seed, texts, monkeypatch):
    monkeypatch.setattr(negatives, "TILE", 8)
    rng = np.random.default_rng(seed)
    pictures, texts = (rng.normal(size=(n, 5)).astype(np.float32) for n in (19, texts))
    owners, captions = np.arange(38) % 19, rng.integers(len(texts), size=38)
    ceilings = negatives.ceilings_of(pictures, texts, owners, captions, margin=0.1)
    found = negatives.hardest(pictures, texts, ceilings, count=3)
    for number, scores in enumerate(pictures @ texts.T):
        lowest = scores[captions[owners == number]].min()
        allowed = [text for text in np.argsort(-scores) if scores[text] < lowest - 0.1]
        assert found[number].tolist() == [*allowed, -1, -1, -1][:3]


@pytest.mark.parametrize("margin", [0, 1])
def test_it_finds_the_hardest_of_its_own_split_under_the_margin(margin, model, data):
    records = list(mine(model, data, margin=margin)["train"])
    pictures = model.embed_images(record.frames[0] for record in records)
    logits = SCALE * pictures @ model.embed_texts(CAPTIONS[:21]).T
    assert sum(any(record.columns["hard_negative"]) for record in records) > 3
    for record, row in zip(records, logits, strict=True):
        right = [caption for x in records if x.frames == record.frames for caption in x.captions]
        lowest = min((row[CAPTIONS.index(caption)] for caption in right), default=-np.inf)
        wrong = [CAPTIONS[n] for n in np.argsort(-row) if row[n] < lowest - margin] or [""]
        assert record.columns["hard_negative"] == (*wrong, *wrong)[: len(record.captions) or 1]


def test_it_loses_nothing_of_the_dataset(checkpoint, data, capsys):
    before = {split: list(data[split]) for split in data}
    (data.folder / "notes.txt").write_text("mine")
    texts = {name: (data.folder / name).read_bytes() for name in ("notes.txt", "skipped.jsonl")}
    command.main(["shop", f"--checkpoint={checkpoint}", f"--data_dir={data.data_dir}"])
    assert "--config.negatives.column=hard_negative" in capsys.readouterr().out

    after = Dataset("shop", data.data_dir)
    assert list(after["val"]) == before["val"] and after["train"].columns == (
        "sku",
        "hard_negative",
    )
    without = [replace(each, columns={"sku": each.columns["sku"]}) for each in after["train"]]
    assert without == before["train"]
    assert after.manifest["splits"] == data.manifest["splits"]
    assert texts == {name: (data.folder / name).read_bytes() for name in texts}


def test_a_column_is_replaced_only_if_asked(model, data):
    with pytest.raises(vlmo_jax.UserError, match="already has the column 'sku'"):
        mine(model, data, column="sku")
    mine(model, data)
    assert mine(model, data, overwrite=True)["train"].columns == ("sku", "hard_negative")


def test_a_stopped_run_changes_nothing(model, data, monkeypatch):
    def stopped(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Draft, "finish", stopped)
    with pytest.raises(KeyboardInterrupt):
        mine(model, data)
    assert data["train"].columns == ("sku",) and list(data.folder.parent.iterdir()) == [data.folder]


def test_mistakes(model, data):
    for arguments, words in [
        ({"margin": -1}, "0 or more"),
        ({"margin": float("nan")}, "0 or more"),
        ({"margin": 1000}, "nothing was changed"),
        ({"column": " "}, "must be a name"),
        ({"split": "test"}, "Unknown split"),
        ({"data": [{"image": "a.png"}]}, "not list"),
    ]:
        with pytest.raises(vlmo_jax.UserError, match=words):
            mine(**{"model": model, "data": data} | arguments)
    data.check_unchanged()
