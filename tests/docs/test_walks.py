"""Follows the pages that need no large data from start to end, with tiny models and few steps."""

import runpy
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import vlmo_jax
from tests.docs import pages
from tests.helpers import ROOT, TOY_MODEL, logged, random_weights
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.configs import demo, finetune
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

pytestmark = pytest.mark.slow

SIGLIP = "google/siglip-base-patch16-224"
SHORT = ["--config.steps=2", "--config.batch_size=8"]
NARROW = ["--config.model.width=16", "--config.model.heads=2"]


@pytest.fixture(autouse=True)
def new_user(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.getbasetemp() / "manual_datasets"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def follow(vlmo):
    """Runs commands, adding flags to some verbs. Returns all that they printed."""

    def run(commands, **more):
        printed = ""
        for command in commands:
            code, output = vlmo(*command, *more.get(command[0], ()))
            assert code == 0, f"{command}\n{output}"
            printed += output
        return printed

    return run


def run_python(page):
    """Runs the page's Python blocks as one script, and returns its variables."""
    variables = {"__name__": "__main__"}
    exec("\n".join(pages.blocks(page, "python")), variables)
    return variables


def draw_catalogue(folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["catalogue.py", folder])
    runpy.run_path(str(ROOT / "docs/tutorials/catalogue.py"))


def export_random_siglip(folder):
    tokenizer = learn_tokenizer(["the Hazel tile in green"] * 2, 80, 8)
    stack = StackConfig(16, 2, 2, 32)
    text = TextConfig(stack, tokenizer.vocab_size, 8, segment=False, embedding_norm_eps=0.0)
    config = ModelConfig(
        VisionConfig(stack, 16, 8, class_token=False, pooling="attention"),
        replace(text, mask_padding=False, pooling="last", projection=16, projection_bias=True),
        dual_encoder=True,
    )
    write_export(Bundle(config, random_weights(config), tokenizer), folder)
    return str(folder)


def test_readme(tmp_path, follow, monkeypatch):
    draw_catalogue("Pictures", monkeypatch)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir("Pictures")
    for name in ("a.jpg", "b.jpg"):
        shutil.copy("Alder-red.png", name)
    start = export_random_siglip(tmp_path / "start")
    readme = ROOT / "README.md"
    search_and_fine_tune = [c for c in pages.commands(readme, slice(1, 3)) if c[0] != "serve"]
    printed = follow(
        search_and_fine_tune,
        index=[f"--checkpoint={start}"],
        train=[*SHORT, f"--config.init_from={start}"],
    )
    assert "66 embedded" in printed and f"Exported to {tmp_path}/Pictures/my-model" in printed

    config = demo.get_config()
    config.update(dataset="mine", steps=2, batch_size=8)
    config.loss.update(itm=0.0, mlm=0.0)
    config.model.update(TOY_MODEL)
    monkeypatch.setattr(demo, "get_config", lambda: config)
    tuning = finetune.get_config()
    tuning.update(init_from=start, steps=2, batch_size=8)
    monkeypatch.setattr(finetune, "get_config", lambda _: tuning)
    variables = run_python(readme)
    assert variables["similarity"].shape == (1, 2)
    assert 0 < variables["result"].history[-1]["alignment"] < 4


def test_from_your_own_pairs_to_a_shipped_model(tmp_path, follow, monkeypatch):
    page, start = ROOT / "docs/tutorials/own_pairs.md", export_random_siglip(tmp_path / "start")
    draw_catalogue("runs/catalogue", monkeypatch)
    commands = [[word.replace(SIGLIP, start) for word in each] for each in pages.commands(page)]
    smaller = [f"--config.init_from={start}", "--config.optimizer.freeze_layers=1"]
    printed = follow(commands, train=[*SHORT, *smaller])
    assert "64 embedded" in printed and (tmp_path / "runs/tiles-siglip/config.json").exists()
    assert run_python(page)["similarity"].shape == (1, 2)


def test_fine_tuning_in_a_notebook(tmp_path, monkeypatch, capsys):
    page, start = ROOT / "docs/tutorials/notebook.md", export_random_siglip(tmp_path / "start")
    draw_catalogue("runs/catalogue", monkeypatch)
    script = "\n".join(pages.blocks(page, "python"))
    exec(script.replace(SIGLIP, start).replace("steps=40", "steps=2"), variables := {})
    assert "image to image" in capsys.readouterr().out and variables["hits"]
    assert vlmo_jax.load("runs/named-model").embed_texts("a tile").shape == (1, 16)


def test_your_own_objective():
    variables = run_python(ROOT / "docs/tutorials/objective.md")
    assert variables["result"].history[-1]["val/colour_accuracy"] > 0.9


def test_a_run_on_a_pod(tmp_path, follow):
    """On one device. tests/pods resumes on other devices, and tests/cuda plans."""
    prepare, _, stopped, resumed, *using, _ = pages.commands(ROOT / "docs/tutorials/pod.md")
    small = [*SHORT, *NARROW, "--config.model.layers=1"]
    follow([prepare, stopped], train=small)
    assert "steps 3 to 4" in follow([resumed, *using], train=[*small, "--config.steps=4"])
    assert vlmo_jax.load("runs/rehearsal-model").embed_texts("a red circle").shape == (1, 16)


@pytest.mark.parametrize(
    ("paper", "term"), [("vista", "ftc"), ("oa_trans", "mask"), ("unified", "itm")]
)
def test_a_papers_first_commands(tmp_path, follow, paper, term):
    train, evaluate = pages.commands(ROOT / f"docs/{paper}.md", slice(1))
    printed = follow([train, evaluate], train=[*SHORT, *NARROW, "--config.eval_every=0"])
    assert "R@1" in printed
    assert np.isfinite(logged(next(tmp_path.glob("runs/*")))[-1][term])


def test_captionings_first_commands(follow):
    commands = pages.commands(ROOT / "docs/captioning.md", slice(1))
    smaller = [*SHORT, *NARROW, "--config.eval_every=0"]
    assert "cider" in follow(commands, train=smaller)
