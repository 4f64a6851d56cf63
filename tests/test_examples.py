"""The programs in examples/, copied out of the checkout. They use the public API alone."""

import ast
import csv
import json
import os
import runpy
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests.helpers import ROOT, TOY_MODEL, logged, shrink
from vlmo_jax.commands import main

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A user's folder, with the examples and a prepared table whose pictures have a colour."""
    folder = tmp_path_factory.mktemp("outside")
    for example in EXAMPLES:
        shutil.copy(example, folder)
    (folder / "photos").mkdir()
    rng, rows = np.random.default_rng(0), [("file", "caption", "colour")]
    for number, name in enumerate(list(COLOURS) * 16):
        pixels = COLOURS[name] + rng.integers(56, size=(16, 16, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"photos/{name} {number}.png")
        rows.append((f"photos/{name} {number}.png", f"{name} {number}", name if number % 5 else ""))
    with (folder / "photos.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    flags = "--name=photos", "--columns=colour", "--holdout=val:0.3", f"--data_dir={folder}"
    assert not main(["prepare", "table", str(folder / "photos.csv"), *flags])
    return folder


def example(outside, name):
    return runpy.run_path(str(outside / f"{name}.py"))


def small(config, outside):
    shrink(config, str(outside))
    config.update(dataset="photos", batch_size=16, log_every=1, learning_rate=1e-2)
    config.model.drop_path = 0.1
    return config


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_is_short_and_uses_only_public_names(path):
    assert len(path.read_text().splitlines()) < 50
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vlmo_jax"):
            assert node.module == "vlmo_jax.configs"
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            if getattr(node.value, "id", "") == "vlmo_jax":
                assert node.attr in vlmo_jax.__all__


def test_a_new_loss_against_numpy(outside):
    rng = np.random.default_rng(0)
    images, texts, pictures = *rng.normal(0, 0.4, (2, 6, 3)), np.array([0, 0, 1, 2, 3, 4])
    similarity, losses = images @ texts.T, []
    for i in range(6):
        others = [j for j in range(6) if pictures[j] != pictures[i]]
        hardest = similarity[i, others].max(), similarity[others, i].max()
        losses.append(sum(max(0, 0.2 + each - similarity[i, i]) for each in hardest))
    batch = vlmo_jax.Batch({"picture_id": pictures, "text_id": np.arange(6)})
    hinge = example(outside, "contrastive_loss")["HardestNegative"]()
    ours = hinge.contrast(None, {"image": images, "text": texts}, batch)
    assert ours == pytest.approx(np.mean(losses), abs=1e-6)


def test_a_new_head_learns_resumes_exports_and_loads(outside, tmp_path):
    program = example(outside, "new_head")
    config = small(program["get_config"](), outside)
    config.update(steps=24, eval_every=12, checkpoint_every=12)
    whole = vlmo_jax.train(config, tmp_path / "whole")
    assert whole.history[-1]["val/colour_accuracy"] == 1

    stopped = vlmo_jax.train(config, tmp_path / "run", callbacks=[lambda step, _: step == 5])
    assert stopped.step == 5
    with pytest.raises(vlmo_jax.UserError, match=r"(?s)another config.*objectives"):
        hinge = example(outside, "contrastive_loss")["HardestNegative"]()
        vlmo_jax.train(config, tmp_path / "run", objectives=[(1, hinge)])
    vlmo_jax.train(config, tmp_path / "run")
    assert logged(tmp_path / "run") == logged(tmp_path / "whole")

    assert not main(["export", str(tmp_path / "run"), f"--out={tmp_path / 'export'}"])
    plain = vlmo_jax.load(tmp_path / "export")
    assert set(plain.report.idle) == {"colour_head/bias", "colour_head/kernel"}
    assert not hasattr(plain.module.bind({"params": plain.params}), "colour_head")
    model = vlmo_jax.load(tmp_path / "export", objectives=[program["Colour"]()])
    frames = model.preprocess([Image.new("RGB", (16, 16), each) for each in COLOURS.values()])
    logits = program["colour_logits"](model.module.bind({"params": model.params}), frames)
    assert logits.argmax(axis=1).tolist() == [0, 1, 2] and not model.report.idle


@pytest.mark.slow
@pytest.mark.parametrize(("name", "term"), [("contrastive_loss", "hinge"), ("new_head", "colour")])
def test_the_command_gives_one_loss_on_any_devices_and_resumes(outside, tmp_path, name, term):
    def train(workdir, devices, **keys):
        keys = {"dataset": "photos", "image_size": 16, "batch_size": 16, "steps": 4} | keys
        keys |= {"log_every": 1, "eval_every": 4, "checkpoint_every": 2, "model.drop_path": 0.1}
        keys |= {f"model.{key}": value for key, value in TOY_MODEL.items()}
        keys |= {"margin": 0.5} if term == "hinge" else {}
        command = [sys.executable, ROOT / "train.py", f"--config={name}.py", "--data_dir=."]
        command += [f"--workdir={tmp_path / workdir}"]
        command += [f"--config.{key}={value}" for key, value in keys.items()]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        subprocess.run(command, cwd=outside, env=environment, check=True)
        return [[line["loss"], line[term]] for line in logged(tmp_path / workdir)]

    expected = train("one", 1)
    np.testing.assert_allclose(train("eight", 8, sharding="full"), expected, rtol=1e-4)
    np.testing.assert_allclose(train("parts", 1, accumulation=4), expected, rtol=1e-4)

    shutil.rmtree(tmp_path / "eight/checkpoints/4")
    np.testing.assert_allclose(train("eight", 8, accumulation=2), expected, rtol=1e-4)
    experiment = json.loads((tmp_path / "eight/experiment.json").read_text())
    assert term != "hinge" or experiment["objectives"][0][1]["margin"] == 0.5
    assert not main(["export", str(tmp_path / "eight"), f"--out={tmp_path / 'export'}"])
    assert vlmo_jax.load(tmp_path / "export").embed_texts("red").shape == (1, 16)


def test_a_sweep_stops_the_bad_run(outside, tmp_path):
    program = example(outside, "sweep")
    config = small(program["demo"].get_config(), outside)
    config.loss.update(itm=0.0, mlm=0.0)
    config.update(steps=30, log_every=5, checkpoint_every=30)
    good, bad = program["sweep"](config, tmp_path, rates=(3e-3, 1e-9)).values()
    assert good.step == 30 > bad.step == bad.history[-1]["step"]
    assert bad.history[-1]["loss"] > good.history[len(bad.history) - 1]["loss"]
    with pytest.raises(vlmo_jax.UserError, match=r"optimizer\.factory"):  # it was not AdamW
        vlmo_jax.train(config, tmp_path / "rate_1e-09")


def test_a_plain_loop_improves_a_loaded_model(outside, trained, tmp_path):
    pictures = sorted((outside / "photos").glob("*.png"))[::16]
    captions, model = [file.stem for file in pictures], vlmo_jax.load(trained)
    before = model.embed_images(pictures)
    np.testing.assert_allclose(
        model.encode_images(model.params, model.preprocess(pictures)), before, atol=1e-5
    )
    tuned = example(outside, "plain_jax")["fine_tune"](model, pictures, captions, 30, 3e-3)
    tuned.save(tmp_path / "tuned")

    again = vlmo_jax.load(tmp_path / "tuned")
    np.testing.assert_equal(*jax.device_get([again.params, tuned.params]))
    similarity = again.embed_images(pictures) @ again.embed_texts(captions).T
    assert similarity.argmax(axis=1).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(model.embed_images(pictures), before)
