"""What a model card says of a model's past, and what it keeps to itself."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants
from huggingface_hub.repocard import metadata_load
from markdown_it import MarkdownIt

import vlmo_jax
from tests.exporting.models import SIGLIP, random_bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.checkpoints.provenance import Provenance, public_name, read_provenance
from vlmo_jax.checkpoints.run_provenance import write_start
from vlmo_jax.exporting.export import export
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pretrained.resize import with_image_size

PAST = Provenance(("acme/base",), ("Trained on `shop`.",), {"Validation, step 7": {"r1": 61.25}})


def card_of(exported):
    return (exported.folder / "README.md").read_text()


def row_of(card, name):
    """The cells after the first, in the table's row of that name."""
    (line,) = (line for line in card.splitlines() if line.startswith(f"| {name} |"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.fixture
def run(trained, tmp_path):
    """A workdir that does not describe its start, like one of an earlier release."""
    return shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("start.json"))


def set_keys(run, **keys):
    file = run / "experiment.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


def test_a_run_gives_its_base_its_data_and_its_scores(run, tmp_path):
    write_start(run, PAST)
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 0, "val/t2v_r1": 1.5}\nA note of the user\n')
    logged = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()[:-2]]
    exported = export(run, tmp_path / "out")
    card = card_of(exported)
    assert metadata_load(exported.folder / "README.md")["base_model"] == ["acme/base"]
    assert "1. Trained on `shop`.\n1. Trained on `toy` (" in card and "for 6 steps" in card
    before, after = map(float, row_of(card, "`t2v_r1`"))
    assert before == 1.5 and after == pytest.approx(logged[-1]["val/t2v_r1"], abs=1e-3)
    assert "61.25" not in card and "hf upload" in card


@pytest.mark.parametrize(
    ("init_from", "named"),
    [
        ("/home/secret/runs/first:best", "`first:best`"),
        ("secret/first", "`first`"),
        ("gs://secret/first/", "`first`"),
        ("C:\\Users\\secret\\first.pt", "`first.pt`"),
        ("acme/base@v2", "[acme/base](https://huggingface.co/acme/base)"),
        (
            "/secret/hub/models--acme--b-2/snapshots/abc",
            "[acme/b-2](https://huggingface.co/acme/b-2)",
        ),
    ],
)
def test_no_path_reaches_an_export(init_from, named, run, tmp_path, monkeypatch):
    (tmp_path / "hub/models--acme--base/snapshots").mkdir(parents=True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    set_keys(run, init_from=init_from, data_dir="/secret/data", dataset="/secret/shop:2,toy:1")
    set_keys(run, teacher="/secret/large")
    scores = {"test": {"r1": np.float32(3), "checkpoint": "/secret/run"}}
    exported = export(run, tmp_path / "out", scores=scores)
    assert row_of(card_of(exported), "Base model") == [named]
    assert "Teacher: `large`" in card_of(exported)
    assert row_of(card_of(exported), "`r1`")[-1] == "3"
    for file in exported.folder.iterdir():
        assert b"secret" not in file.read_bytes() and bytes(tmp_path) not in file.read_bytes()


@pytest.mark.parametrize(
    "format", ["vlmo", "transformers", pytest.param("onnx", marks=pytest.mark.slow)]
)
def test_every_format_keeps_the_past_of_an_export(format, tmp_path):
    if format == "onnx":
        pytest.importorskip("jax2onnx")
    write_export(replace(random_bundle(SIGLIP), provenance=PAST), tmp_path / "first")
    exported = export(tmp_path / "first", tmp_path / "out", format)
    card = card_of(exported)
    assert metadata_load(exported.folder / "README.md")["base_model"] == ["acme/base"]
    assert row_of(card, "`r1`") == ["61.25"] and "`shop`" in card and "hf upload" in card
    assert "may rest on" not in card
    for file in filter(lambda each: each.is_file(), exported.folder.rglob("*")):
        for private in (tmp_path, vlmo_jax.__path__[0], "site-packages"):
            assert str(private).encode() not in file.read_bytes(), file


def test_a_model_from_the_hub_is_named_by_its_id(tmp_path):
    (folder := tmp_path / "models--acme--base/snapshots/abc").mkdir(parents=True)
    write_transformers(random_bundle(SIGLIP), folder)
    assert read_checkpoint(folder).provenance == Provenance(("acme/base",))
    assert public_name(f"{folder}/0_CLIPModel") == "acme/base"


def test_other_weights_do_not_inherit_the_scores(tmp_path):
    bundle = replace(random_bundle(SIGLIP), provenance=PAST)
    write_export(bundle, tmp_path / "first")
    card = card_of(export(tmp_path / "first", tmp_path / "out", mix_with=tmp_path / "first"))
    assert "61.25" not in card and "`shop`" in card and "0.5 of the checkpoint's" in card
    assert not with_image_size(bundle, 32).provenance.scores


def test_scores_that_may_rest_on_a_head_are_marked(tmp_path):
    config = replace(SIGLIP, head_weights=(("late_head/kernel", (2, 3)),))
    write_transformers(replace(random_bundle(config), provenance=PAST), tmp_path)
    assert "may rest on a head" in (tmp_path / "README.md").read_text()


def test_a_users_names_stay_text(run, tmp_path):
    name = "a|b`\n# <img src=x> [c](d)"
    set_keys(run, init_from=name, dataset=name)
    card = card_of(export(run, tmp_path / "out", scores={name: {name: 1}}))
    page = MarkdownIt("commonmark").enable("table").render(card)
    assert page.count("<code>a b  # &lt;img src=x&gt; [c](d)</code>") == 4 and "<img" not in page


def test_a_model_opens_without_its_past(run):
    (run / "experiment.json").write_text("[]")
    assert read_checkpoint(run).provenance == Provenance()
    assert read_provenance(PAST.to_json()) == PAST
    for text in ("", "[]", '{"format_version": 2}', '{"format_version": 1, "scores": 3}'):
        assert read_provenance(text) is None
