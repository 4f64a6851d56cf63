import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests.helpers import ROOT, checked
from vlmo_jax.commands.train import parse
from vlmo_jax.experiment.config import flat
from vlmo_jax.pipeline.datasets import Dataset


def test_eval_agrees_with_the_python_calls(trained, data_dir, tmp_path, vlmo):
    flags = "eval", f"--checkpoint={trained}", "--dataset=toy", f"--data_dir={data_dir}"
    code, output = vlmo(*flags, f"--output={tmp_path}/s.json", f"--picture={tmp_path}/p.png")
    assert code == 0 and "text to image" in output
    assert Image.open(tmp_path / "p.png").size == (1000, 1000)

    model, records = vlmo_jax.load(trained), list(Dataset("toy", data_dir)["test"])
    texts = model.embed_texts(record.captions[0] for record in records)
    similarity = texts @ model.embed_images(record.frames[0] for record in records).T
    expected = {"texts": 24, "visuals": 24, "step": 6}
    for way, matrix in {"t2v": similarity, "v2t": similarity.T}.items():
        places = (matrix >= matrix.diagonal()[:, None]).sum(axis=1)
        expected |= {f"{way}_r{k}": 100 * np.mean(places <= k) for k in (1, 5, 10)}
        expected[f"{way}_medr"] = np.median(places)
    expected["mean_recall"] = np.mean([expected[name] for name in expected if "_r" in name])
    places = (similarity >= similarity.diagonal()[:, None]).sum(axis=1)
    expected |= dict.fromkeys(["map", "mrr"], 100 * np.mean(1 / places))
    expected["ndcg10"] = 100 * np.mean((places <= 10) / np.log2(1 + places))
    assert json.loads((tmp_path / "s.json").read_text()) == pytest.approx(expected, rel=1e-9)

    # Re-ranking the top 5 can change R@1 only.
    assert (
        "re-ranked" in vlmo(*flags, "--rerank=5", "--split=Test", f"--output={tmp_path}/s.json")[1]
    )
    reranked = json.loads((tmp_path / "s.json").read_text())
    assert all(reranked[key] == expected[key] for key in expected if key.endswith(("r5", "r10")))


def test_a_batch_that_the_devices_cannot_share():
    config, _ = parse(["--config=demo", "--workdir=x", "--config.batch_size=30"])
    with pytest.raises(vlmo_jax.UserError, match=r"between 8 devices.*batch_size=32"):
        checked(config)


def test_overrides():
    overrides = "--config.epochs=2 --config.model.width 32 --config.augment --config.loss.mlm=0"
    config, _ = parse([*overrides.split(), "--workdir=x", "--config", f"{ROOT}/configs/demo.py"])
    assert (config.steps, config.epochs, config.model.width) == (0, 2, 32)
    assert config.augment and not config.loss.mlm


def test_a_key_that_is_named_like_a_method_of_the_config():
    config, _ = parse(["--config=finetune", "--workdir=x", "--config.optimizer.lock=vision"])
    assert checked(config).optimizer.lock == "vision"
    names = {part for key in flat(config) for part in key.split(".")}
    assert names & set(dir(type(config))) == {"lock"}  # another would need the same care


PAPER = {  # pixels, batch, length, then rate and drop path for base, base-plus and large
    "vlmo_stage2:{}": (None, 1024, 200_000, (2e-4, 2e-4, 2e-4), (0.1, 0.1, 0.1)),
    "vlmo_pretrain:{}": (224, 1024, 200_000, (2e-4, 1e-4, 5e-5), (0.1, 0.1, 0.1)),
    "vlmo_vqa:{}": (480, 128, 10, (3e-5, 3e-5, 1.5e-5), (0.15, 0.15, 0.15)),
    "vlmo_nlvr2:{}": (384, 128, 10, (5e-5, 3e-5, 3e-5), (0.1, 0.2, 0.15)),
    "vlmo_retrieval:{}": (384, 3072, 3000, (3e-5, 3e-5, 2e-5), (0.2, 0.2, 0.2)),
    "vlmo_retrieval:{},flickr30k": (384, 3072, 1500, (3e-5, 3e-5, 2e-5), (0.15, 0.2, 0.2)),
}


@pytest.mark.parametrize("name", PAPER)
def test_paper_configs_hold_the_releases_settings(name):
    *common, rates, drop_paths = PAPER[name]
    for size, *own in zip(["base", "base_plus", "large"], rates, drop_paths, strict=True):
        config, _ = parse([f"--config={name.format(size)}", "--workdir=x"])
        checked(config)
        assert [config.image_size, config.batch_size, config.steps or config.epochs] == common
        assert [config.learning_rate, config.model.drop_path] == own


def test_help_and_importing_need_no_jax():
    script = """
import contextlib, sys, vlmo_jax.commands
for verb in ([], ["prepare"], ["train"], ["eval"], ["embed"], ["export"], ["plan"]):
    with contextlib.suppress(SystemExit):
        vlmo_jax.commands.main([*verb, "--help"])
assert "jax" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("usage: vlmo") == 7


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = os.walk(ROOT / "vlmo_jax", followlinks=True)
    found = [Path(folder) for folder, _, files in folders if "__init__.py" in files]
    assert set(listed) == {".".join(folder.relative_to(ROOT).parts) for folder in found}
