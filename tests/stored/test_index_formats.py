"""The indexes here were written by releases. They must keep opening, and are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import CLIP_TEXT, CLIP_VISION, PICTURES, pair, random_bundle
from tests.stored.test_formats import EXPECTED, FOLDER
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.pipeline.datasets import Dataset

pytestmark = pytest.mark.filterwarnings("ignore::vlmo_jax.search.index.QueryWarning")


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


@pytest.mark.parametrize("key", ["size", "do_normalize"])
def test_an_index_keeps_the_preprocessing_that_made_it(key, tmp_path):
    """A release read neither key, so it indexed such a folder as it did one without them."""
    clip, photos, out = (tmp_path / name for name in ("clip", "photos", "index"))
    clip.mkdir()
    photos.mkdir()
    write_transformers(random_bundle(pair(CLIP_VISION, CLIP_TEXT)), clip)
    PICTURES[0].save(photos / "a.png")
    vlmo_jax.build_index(photos, out=out, checkpoint=clip)
    model = vlmo_jax.load(clip)
    expected = model.embed_images(PICTURES[:2]) @ model.embed_texts(["a dog"])[0]

    file = clip / "preprocessor_config.json"
    settings = json.loads(file.read_text())
    file.write_text(json.dumps(settings | {key: settings["crop_size"] if key == "size" else False}))
    PICTURES[1].save(photos / "b.png")
    vlmo_jax.build_index(photos, out=out)
    hits = sorted(vlmo_jax.open_index(out).search("a dog"), key=lambda hit: hit.file)
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=1e-5)
