"""format_2 was written by a release. It must keep opening, and is never made again.

It has what format 1 lacked: columns, checksums, a head of one's own and a moving average.
"""

import json
import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest

import vlmo_jax
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.run import Run

FOLDER = Path(__file__).with_name("format_2")


class Brightness(vlmo_jax.Objective):
    name = "brightness"
    inputs = (vlmo_jax.Pictures(), vlmo_jax.Column("brightness"))

    def heads(self, config):
        return {"brightness_head": nn.Dense(1)}

    def predict(self, model, frames):
        return model.brightness_head(model.visual_tokens(frames)[:, 0])[:, 0]

    def row_losses(self, model, batch, keys):
        return (self.predict(model, batch.frames) - batch["brightness"]) ** 2


def outputs(checkpoint):
    records = list(Dataset("greys", str(FOLDER))["val"])
    model = vlmo_jax.load(checkpoint, objectives=[Brightness()])
    pictures, texts = [each.frames[0] for each in records], [each.captions[0] for each in records]
    bound = model.module.bind({"params": model.params})
    return {
        "scores": (model.embed_images(pictures) @ model.embed_texts(texts).T).tolist(),
        "predicted": Brightness().predict(bound, model.preprocess(pictures)).tolist(),
        "column": [float(each.columns["brightness"][0]) for each in records],
    }


@pytest.mark.parametrize("name", ["workdir", "workdir:best", "export"])
def test_a_model_gives_the_same_numbers_on_the_same_dataset(name):
    found = outputs(FOLDER / name)
    for key, expected in json.loads((FOLDER / "expected.json").read_text()).items():
        np.testing.assert_allclose(found[key], expected, atol=1e-5)


def test_a_workdir_resumes(tmp_path):
    workdir, config = shutil.copytree(FOLDER / "workdir", tmp_path / "run"), vlmo_jax.base_config()
    saved = json.loads((workdir / "experiment.json").read_text())
    settings = {key: value for key, value in saved.items() if not isinstance(value, list)}
    config.update_from_flattened_dict(settings | {"data_dir": str(FOLDER)})
    state, _ = Run(config, workdir, objectives=[(1.0, Brightness())]).first_state()
    assert state.step == saved["steps"] and "brightness_head/kernel" in state.average
