"""Each folder here was written by a release. It must keep opening, and is never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vlmo_jax
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.run import Run

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", ["workdir", "workdir:best", "export"])
def test_a_model_gives_the_same_numbers_on_the_same_dataset(name):
    records, model = list(Dataset("signs", str(FOLDER))["val"]), vlmo_jax.load(FOLDER / name)
    pictures, texts = [each.frames[0] for each in records], [each.captions[0] for each in records]
    images = model.embed_images(pictures, [each.scene_text for each in records])
    np.testing.assert_allclose(images @ model.embed_texts(texts).T, EXPECTED["scores"], atol=1e-5)
    np.testing.assert_allclose(model.match(pictures, texts), EXPECTED["matches"], atol=1e-5)


def test_a_workdir_resumes(tmp_path):
    workdir, config = shutil.copytree(FOLDER / "workdir", tmp_path / "run"), vlmo_jax.base_config()
    saved = json.loads((workdir / "experiment.json").read_text())
    settings = {key: value for key, value in saved.items() if not isinstance(value, list)}
    config.update_from_flattened_dict(settings | {"data_dir": str(FOLDER)})
    state, _ = Run(config, workdir).first_state()
    assert state.step == saved["steps"]
