"""Perception Encoder, against what open_clip computed from raw pictures and texts."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import REFERENCE
from tests.pretrained.test_timm_siglip import CONFIG, stored
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint

pytestmark = pytest.mark.reference

BASE, GIGANTIC = REFERENCE / "open_clip/pe_base", REFERENCE / "open_clip/pe_gigantic"
both = pytest.mark.parametrize("folder", [BASE, GIGANTIC], ids=lambda folder: folder.name)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


@both
def test_tokens_vectors_and_logits(folder):
    expected, pictures, texts = stored(folder)
    model = vlmo_jax.load(folder, dtype="float32")
    ids, lengths = model.tokenize(texts)
    unpadded = np.arange(ids.shape[1]) < np.asarray(lengths)[:, None]  # open_clip pads with 0
    np.testing.assert_array_equal(ids * unpadded, expected["tokens"])
    images, words = model.embed_images(pictures), model.embed_texts(texts)
    close(images, expected["image_vectors"])
    close(words, expected["text_vectors"])
    close(images @ words.T * np.exp(model.params["itc_log_scale"]), expected["logits"])


@pytest.mark.parametrize(("folder", "size"), [(BASE, 16), (GIGANTIC, 40)], ids=["down", "up"])
def test_another_resolution(folder, size):
    expected, pictures, _ = stored(folder)
    model = vlmo_jax.load(folder, dtype="float32", image_size=size)
    close(model.embed_images(pictures), expected[f"image_vectors_at_{size}"])


def test_it_would_fail_without_the_bias_on_its_keys():
    expected, pictures, _ = stored(BASE)
    model = vlmo_jax.load(BASE, dtype="float32")
    params = model.params
    for layer in ("layer_0", "layer_1"):
        params["stack"][layer]["attention"]["key"]["bias"] = np.zeros(16, np.float32)
    vectors = model.with_params(params).embed_images(pictures)
    assert np.abs(vectors - expected["image_vectors"]).max() > 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config, vision: vision.update(timm_pool="avg"), "timm_pool=avg.*PE-Core-B-16"),
        (lambda config, vision: vision.pop("timm_proj"), "another head"),
        (lambda config, vision: vision["timm_model_kwargs"].update(ref_feat_shape=9), "ref_feat"),
        (lambda config, vision: config.pop("preprocess_cfg"), "no preprocess_cfg"),
    ],
)
def test_a_variant_that_would_give_other_vectors_is_refused(change, message, tmp_path):
    shutil.copytree(BASE, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / CONFIG).read_text())
    change(config, config["model_cfg"]["vision_cfg"])
    (tmp_path / CONFIG).write_text(json.dumps(config))
    with pytest.raises(vlmo_jax.UserError, match=message):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize("changes", [{}, {"text": None}], ids=["pair", "tower"])
def test_transformers_has_no_such_model(changes, tmp_path):
    bundle = read_checkpoint(BASE)
    with pytest.raises(vlmo_jax.UserError, match=r"Perception Encoder.*--format=onnx"):
        write_transformers(replace(bundle, config=replace(bundle.config, **changes)), tmp_path)
