"""`--format=onnx`, in onnxruntime, through the program in the model card."""

import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
import pytest

import vlmo_jax
from tests.exporting import models
from tests.exporting.models import (
    BEIT,
    BERT,
    CLIP_TEXT,
    CLIP_VISION,
    PICTURES,
    TEXTS,
    assert_same_vectors,
    pair,
    random_bundle,
    run_card,
)
from tests.helpers import with_parts
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.commands import main
from vlmo_jax.exporting import to_onnx
from vlmo_jax.models.config import ModelConfig

SENTENCES = replace(BERT, pooling="mean", dense_layers=((6, True, True),))
MODELS = {
    "mome": models.MOME,
    "siglip": models.SIGLIP,
    "clip": pair(replace(CLIP_VISION, crop_to_even=True), CLIP_TEXT),
    "means": pair(replace(BEIT, pooling="mean"), SENTENCES),
    "dinov2": ModelConfig(models.GIANT, None),
    "dinov3": ModelConfig(models.DINOV3, None),
    "perception": pair(models.PERCEPTION, CLIP_TEXT),
    "video": models.VIDEO,
    "vista": models.VISTA,
    "late_fusion": models.LATE_FUSION,
}
SCENE_TEXT = [
    [("EXIT", (0.1, 0.2, 0.5, 0.4)), ("a", (0, 0, 1, 1)), ("the beach", (0, 0.1, 1, 0.9))],
    [],
    [("dog", (0, 0, 0.5, 1))] * 9,
    [],
]


@pytest.fixture(scope="module")
def converter():
    """A process of its own, as jax2onnx patches JAX while it works."""
    if not find_spec("jax2onnx"):
        pytest.skip(f"needs the converter: {to_onnx.INSTALL}")
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield process


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_our_vectors(name, converter, tmp_path):
    config, out = MODELS[name], tmp_path / "out"
    write_export(random_bundle(config), tmp_path / "ours")
    arguments = ["export", str(tmp_path / "ours"), f"--out={out}", "--format=onnx"]
    assert converter.submit(main, arguments).result() == 0
    assert "step 7" in (out / "README.md").read_text()

    # Four pictures and five texts, where the export checked one and three.
    ours, ocr = vlmo_jax.load(tmp_path / "ours"), {}
    if config.scene_text:
        ocr = {"scene_text": SCENE_TEXT}
    found = run_card(out, pictures=PICTURES, texts=TEXTS, **ocr)
    assert_same_vectors(found, ours, **ocr)
    if name == "video":
        clips = np.stack([found["pixels"][:3], found["pixels"][1:]])
        (vectors,) = found["InferenceSession"](out / "video.onnx").run(None, {"pixels": clips})
        np.testing.assert_allclose(vectors, ours.encode_images(ours.params, clips), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "mome", "vista"])
def test_int8_is_near_our_vectors_and_states_how_near(name, converter, tmp_path):
    config, out = MODELS[name], tmp_path / "out"
    write_export(random_bundle(config), tmp_path / "ours")
    arguments = ["export", str(tmp_path / "ours"), f"--out={out}", "--format=onnx", "--int8"]
    assert converter.submit(main, arguments).result() == 0
    assert re.search(r"image.onnx [01]\.\d{4}, text.onnx", (out / "README.md").read_text())

    ours, ocr = vlmo_jax.load(tmp_path / "ours"), {}
    if config.scene_text:
        ocr = {"scene_text": SCENE_TEXT}
    found = run_card(out, pictures=PICTURES, texts=TEXTS, **ocr)
    expected = {"image": ours.embed_images(PICTURES, **ocr), "text": ours.embed_texts(TEXTS)}
    for side, vectors in expected.items():
        assert np.sum(found[f"{side}_vectors"] * vectors, axis=1).min() > 0.99
        graph = pytest.importorskip("onnx").load(out / f"{side}.onnx").graph
        assert sum(node.op_type == "MatMulInteger" for node in graph.node) >= 12


def test_int8_needs_onnx(vlmo, tmp_path):
    code, printed = vlmo("export", "absent", f"--out={tmp_path}/out", "--int8")
    assert code == 1 and "--int8 needs --format=onnx" in printed


def test_a_missing_converter_is_explained(vlmo, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    code, printed = vlmo("export", "absent", f"--out={tmp_path}/out", "--format=onnx")
    assert code == 1 and to_onnx.INSTALL in printed
    assert not os.listdir(tmp_path)


def test_a_model_without_a_dual_encoder_is_refused(tmp_path):
    with pytest.raises(vlmo_jax.UserError, match="this model has none"):
        to_onnx.write_onnx(random_bundle(with_parts(models.MOME, "itm")), tmp_path)


def test_a_graph_that_gives_other_vectors_is_refused(tmp_path):
    pytest.importorskip("onnxruntime")
    onnx = pytest.importorskip("onnx")
    graph = """<ir_version: 10, opset_import: ["" : 21]>
        copy (float[batch, 2] x) => (float[batch, 2] vectors) { vectors = Identity(x) }"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "text.onnx")
    rows = np.ones((to_onnx.CHECKED_ROWS, 2), np.float32)
    to_onnx._check(tmp_path / "text.onnx", {"x": rows}, rows)
    with pytest.raises(vlmo_jax.UserError, match=r"differs from the model by 0\.001"):
        to_onnx._check(tmp_path / "text.onnx", {"x": rows}, rows + 0.001)
