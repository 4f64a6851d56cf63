"""The index here was written by a release. It must keep opening, and is never made again."""

import shutil
from pathlib import Path

import numpy as np

import vlmo_jax
from tests.stored.test_formats import EXPECTED, FOLDER
from vlmo_jax.pipeline.datasets import Dataset


def test_an_index_knows_its_model_and_gives_the_stored_scores(tmp_path):
    """Its files are the pictures of `signs`, with their stored scene text in place of OCR."""
    copy = shutil.copytree(Path(__file__).with_name("index_1"), tmp_path / "index")
    index, records = vlmo_jax.open_index(copy, FOLDER / "export"), Dataset("signs", str(FOLDER))
    for record, expected in zip(records["val"], np.transpose(EXPECTED["scores"]), strict=True):
        scores = {hit.file: hit.score for hit in index.search(record.captions[0])}
        found = [scores[f"photos/{number}.png"] for number in range(len(expected))]
        np.testing.assert_allclose(found, expected, atol=1e-5)
