import base64
import io
import json
import subprocess

import pytest
from PIL import Image

import vlmo_jax
from tests.docs.test_walks import export_random_siglip
from tests.exporting.models import SIGLIP, random_bundle
from tests.helpers import ROOT, TOY_MODEL
from vlmo_jax.checkpoints.exports import write_export

NOTEBOOKS = ROOT / "colab"


def execute(name, folder, **settings):
    """Runs a notebook with other values for its first cell's. Gives the pictures that it drew."""
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    for key, value in settings.items():
        assert f"{key} = " in notebook.cells[0].source
        notebook.cells[0].source += f"\n{key} = {value!r}"
    nbclient.execute(notebook, cwd=folder, timeout=1800)
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    pngs = [base64.b64decode(each["image/png"]) for each in shown if "image/png" in each]
    return [Image.open(io.BytesIO(png)) for png in pngs]


def test_notebooks_have_no_outputs_and_install_alike():
    notebooks = [json.loads(path.read_text())["cells"] for path in NOTEBOOKS.glob("*.ipynb")]
    assert len(notebooks) == 5
    for cells in notebooks:
        assert cells[0]["source"][0].startswith("REPOSITORY = ")
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    installs = {"".join(c[2]["source"]).replace(', "scikit-image"', "") for c in notebooks}
    assert len(installs) == 1  # so the one that is run below stands for all


@pytest.mark.slow
def test_search(tmp_path, checkpoint, monkeypatch):
    pytest.importorskip("skimage")
    in_git = not subprocess.run(["git", "-C", ROOT, "rev-parse"], capture_output=True).returncode
    # A real install, but beside the tests' own and without its dependencies.
    monkeypatch.setenv("PIP_PREFIX", str(tmp_path / "installed"))
    monkeypatch.setenv("PIP_IGNORE_INSTALLED", "1")
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    repository = f"file://localhost{ROOT}" if in_git else ""  # older pips need the host
    assert len(execute("search", tmp_path, REPOSITORY=repository, CHECKPOINT=str(checkpoint))) == 5
    assert any(tmp_path.glob("installed/**/vlmo_jax/search/index.py")) == in_git
    assert len(vlmo_jax.open_index(tmp_path / "index").search("a cat")) == 8


@pytest.mark.slow
def test_inside_vlmo(tmp_path):
    small = {f"model.{key}": value for key, value in TOY_MODEL.items()} | {"batch_size": 8}
    assert len(execute("inside_vlmo", tmp_path, STEPS=2, QUESTION_STEPS=2, SETTINGS=small)) == 6


@pytest.mark.slow
def test_fine_tune(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    start = export_random_siglip(tmp_path / "towers")
    settings = {"steps": 2, "batch_size": 8, "optimizer.freeze_layers": 1}
    assert len(execute("fine_tune", tmp_path, CHECKPOINT=start, SETTINGS=settings)) == 3
    assert "tiles, test" in (tmp_path / "tiles-model/README.md").read_text()


@pytest.mark.slow
def test_one_model(tmp_path):
    write_export(random_bundle(SIGLIP), tmp_path / "towers")
    settings = {"steps": 4, "batch_size": 8, "fusion.width": 16}
    assert len(execute("one_model", tmp_path, CHECKPOINT="towers", SETTINGS=settings)) == 3


@pytest.mark.slow
def test_objective(tmp_path):
    execute("objective", tmp_path, STEPS=30)
    last = json.loads((tmp_path / "runs/colour/metrics.jsonl").read_text().splitlines()[-1])
    assert last["val/colour_accuracy"] > 0.9
