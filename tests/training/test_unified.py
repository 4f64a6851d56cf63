from itertools import islice

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import logged, shrink
from vlmo_jax.configs import unified
from vlmo_jax.data import RENDERED, build
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.datasets import Dataset

pytestmark = pytest.mark.slow


def test_one_run_trains_every_stream_into_one_checkpoint(tmp_path, data_dir):
    """In base's form, with its relative bias and layer scale, at a toy's size."""
    (tmp_path / "toy_clips").symlink_to(f"{data_dir}/toy_clips")
    signs = (each for each in RENDERED["scenes_signs"](0) if each.split == "train")
    build(list(islice(signs, 24)).copy, "signs", str(tmp_path))
    config = shrink(unified.get_config("base"), str(tmp_path))
    config.update(dataset="signs:1,toy_clips:1", tokenizer="learn", learning_rate=1e-2)
    config.model.update(patch_size=8, text_length=12)
    config.scene_text.update(layers=2, encoder_layers=1, length=8)
    config.video.layers = 2
    vlmo_jax.train(config, tmp_path / "run")
    for term in ("itc", "itm", "ftc", "tag", "mask"):
        assert any(line.get(term, 0) > 0 for line in logged(tmp_path / "run")), term

    model = vlmo_jax.load(tmp_path / "run")
    record = next(each for each in Dataset("signs", str(tmp_path))["train"] if each.scene_text)
    read, unread = model.embed_images([record.frames[0]] * 2, [record.scene_text, []])
    assert abs(read - unread).max() > 1e-4
    frames = Dataset("toy_clips", data_dir)["val"][0].frames
    rows = [model._run.visual(each, []) for each in (frames, frames[::-1])]
    forwards, backwards = model._run(Model.encode_visual, rows, 2)
    assert abs(forwards - backwards).max() > 1e-5
    matches = model.match([record.frames[0], frames[0]], [record.captions[0]] * 2)
    assert np.all((matches > 0) & (matches < 1)) and matches[0] != matches[1]
