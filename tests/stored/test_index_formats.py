"""The indexes here were written by releases. They must keep opening, and are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import CLIP_TEXT, CLIP_VISION, PICTURES, pair, random_bundle
from tests.search.conftest import as_format_2
from tests.stored.test_formats import EXPECTED, FOLDER
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.search.store.database import Store


def test_an_index_knows_its_model_and_gives_the_stored_scores(tmp_path):
    """Its files are the pictures of `signs`, with their stored scene text in place of OCR."""
    copy = shutil.copytree(Path(__file__).with_name("index_1"), tmp_path / "index")
    index, records = vlmo_jax.open_index(copy, FOLDER / "export"), Dataset("signs", str(FOLDER))
    for record, expected in zip(records["val"], np.transpose(EXPECTED["scores"]), strict=True):
        scores = {hit.file: hit.score for hit in index.search(record.captions[0])}
        found = [scores[f"photos/{number}.png"] for number in range(len(expected))]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_index_keeps_its_words_and_its_query_bank(tmp_path):
    """The same pictures in format 2, indexed with `ocr` and a `query_bank`."""
    copy = shutil.copytree(Path(__file__).with_name("index_2"), tmp_path / "index")
    index = vlmo_jax.open_index(copy, FOLDER / "export")
    for query, expected in json.loads(Path(__file__).with_name("index_2.json").read_text()).items():
        scores = {Path(hit.file).name: hit.score for hit in index.search(query)}
        assert scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["index_1", "index_2"])
def test_an_upgrade_keeps_what_it_cannot_reach(name, tmp_path, monkeypatch):
    """The pictures are links into a drive that is unplugged, and the bank's dataset is absent."""
    copy = shutil.copytree(Path(__file__).with_name(name), tmp_path / "index")
    (photos := tmp_path / "photos").mkdir()
    for file in Store(copy).files():
        (photos / file).symlink_to(tmp_path / "drive" / file)
    (photos / "broken.png").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vlmo_jax.search.indexing.build.ocr_engine", lambda: None)

    def scores(index):
        return {Path(hit.file).name: hit.score for hit in index.search("a white cross")}

    before = scores(vlmo_jax.open_index(copy, FOLDER / "export"))
    # An index of which no file at all is left would be refused.
    monkeypatch.setattr("vlmo_jax.search.indexing.changes._check_not_swapped", lambda *_: None)
    vlmo_jax.build_index(photos, copy, FOLDER / "export", data_dir=str(tmp_path))
    assert len(before) == 4 and scores(vlmo_jax.open_index(copy)) == before
    assert not Store(copy).header.has_checksum


@pytest.mark.parametrize("key", ["size", "do_normalize"])
def test_an_index_keeps_the_preprocessing_that_made_it_until_it_is_updated(key, tmp_path):
    """A release read neither key, so it indexed such a folder as it did one without them."""
    clip, photos, out = (tmp_path / name for name in ("clip", "photos", "index"))
    clip.mkdir()
    photos.mkdir()
    write_transformers(random_bundle(pair(CLIP_VISION, CLIP_TEXT)), clip)
    PICTURES[0].save(photos / "a.png")
    PICTURES[1].save(photos / "b.png")
    vlmo_jax.build_index(photos, out=out, checkpoint=clip)
    as_format_2(out)
    model = vlmo_jax.load(clip)
    expected = model.embed_images(PICTURES[:2]) @ model.embed_texts(["a dog"])[0]

    file = clip / "preprocessor_config.json"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps(settings | {key: settings["crop_size"] if key == "size" else False}))
    hits = sorted(vlmo_jax.open_index(out).search("a dog"), key=lambda hit: hit.file)
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-5)
    assert vlmo_jax.open_index(out).search_like(PICTURES[1])[0].score == pytest.approx(1, abs=1e-5)

    vlmo_jax.build_index(photos, out=out)
    model = vlmo_jax.load(clip)
    expected = model.embed_images(PICTURES[:2]) @ model.embed_texts(["a dog"])[0]
    hits = sorted(vlmo_jax.open_index(out).search("a dog"), key=lambda hit: hit.file)
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-5)


def test_an_index_opens_and_updates_though_its_processor_is_refused_today(tmp_path):
    clip, photos, out = (tmp_path / name for name in ("clip", "photos", "index"))
    clip.mkdir()
    photos.mkdir()
    write_transformers(random_bundle(pair(CLIP_VISION, CLIP_TEXT)), clip)
    PICTURES[0].save(photos / "a.png")
    vlmo_jax.build_index(photos, out=out, checkpoint=clip)
    as_format_2(out)
    model = vlmo_jax.load(clip)
    expected = model.embed_images(PICTURES[:2]) @ model.embed_texts(["a dog"])[0]

    file = clip / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"do_pad": True}))
    with pytest.raises(vlmo_jax.UserError, match="pads pictures"):
        vlmo_jax.load(clip)
    PICTURES[1].save(photos / "b.png")
    assert vlmo_jax.build_index(photos, out=out).embedded == 1
    hits = sorted(vlmo_jax.open_index(out).search("a dog"), key=lambda hit: hit.file)
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-5)
