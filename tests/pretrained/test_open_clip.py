"""The open_clip importer, against tensors from open_clip's own code."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

from tests.helpers import REFERENCE, run
from vlmo_jax import UserError
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.model import Model
from vlmo_jax.pretrained import cleaning, tokenizer_options

PLAIN = REFERENCE / "open_clip" / "plain"
CONFIG, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"


def outputs(model, images, tokens, lengths):
    pictures = model.encode_visual(images[:, None])
    texts = model.encode_text(tokens, lengths)
    bias = model.logit_bias() if model.config.logit_bias else 0
    logits = pictures @ texts.T * model.inverse_temperature() + bias
    return {"image_vectors": pictures, "text_vectors": texts, "logits": logits}


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "preprocessing"), [("plain", (1.0, "bicubic")), ("varied", (0.0, "bilinear"))]
)
def test_vectors_and_logits(name, preprocessing):
    folder = REFERENCE / "open_clip" / name
    bundle, expected = read_checkpoint(folder), np.load(folder / "tensors.npz")
    inputs = (expected[key] for key in ("images", "tokens", "lengths"))
    found = run(Model(bundle.config), unflatten_dict(bundle.weights, sep="/"), outputs, *inputs)
    for key, value in found.items():
        np.testing.assert_allclose(value, expected[key], rtol=0, atol=1e-4)
    assert (bundle.config.vision.crop, bundle.config.vision.resampling) == preprocessing


def test_a_file_from_training_needs_its_config_beside_it(tmp_path):
    torch = pytest.importorskip("torch")
    tensors = {f"module.{k}": torch.tensor(v) for k, v in load_file(PLAIN / WEIGHTS).items()}
    torch.save({"epoch": 3, "state_dict": tensors}, file := tmp_path / "epoch_3.pt")
    with pytest.raises(UserError, match=f"model_configs folder to .*{CONFIG}"):
        read_checkpoint(file)

    model_config = json.loads((PLAIN / CONFIG).read_text())["model_cfg"]
    (tmp_path / CONFIG).write_text(json.dumps(model_config))
    found, expected = read_checkpoint(file), read_checkpoint(PLAIN)
    assert found.config == expected.config
    np.testing.assert_equal(found.weights, expected.weights)


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["lower", "canonicalize"])
def test_texts_are_cleaned_as_open_clip_cleans_them(kind):
    expected = json.loads((REFERENCE / "open_clip/cleaning.json").read_text())[kind]
    clean = getattr(cleaning, kind)()
    assert {text: clean.normalize_str(text) for text in expected} == expected


def test_a_plain_models_tokenizer_cleans(tmp_path):
    folder = shutil.copytree(PLAIN, tmp_path / "model")
    words = tokenizers.models.WordLevel({"<pad>": 0, "<unk>": 1, "dog's & cat": 2}, "<unk>")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    assert read_checkpoint(folder).tokenizer("Dog\u2019s  &amp; cat").tokens[0] == 2


def test_clips_tokenizer_is_fetched_for_clips_vocabulary(tmp_path, monkeypatch):
    shutil.copy(PLAIN / CONFIG, tmp_path)
    words = {"token_embedding.weight": np.zeros((49408, 8), np.float32)}
    save_file(load_file(PLAIN / WEIGHTS) | words, tmp_path / WEIGHTS)
    (tmp_path / "config.json").write_text('{"architecture": "timm puts its own config here"}')
    fetched = []
    monkeypatch.setattr(tokenizer_options, "fetch_tokenizer", lambda *asked: fetched.append(asked))
    read_checkpoint(tmp_path)
    assert fetched == [("openai/clip-vit-base-patch32", 7)]


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("vision_cfg", {"layers": [3, 4, 6, 3]}, "a ResNet"),
        ("vision_cfg", {"timm_model_name": "convnext_base"}, "timm_model_name=convnext_base"),
        ("vision_cfg", {"pool_type": "avg"}, "pool_type=avg"),
        ("vision_cfg", {"image_size": [16, 32]}, "image_size="),
        ("text_cfg", {"hf_model_name": "roberta-base"}, "hf_model_name=roberta-base"),
        ("text_cfg", {"no_causal_mask": True}, "no_causal_mask"),
        ("multimodal_cfg", {"layers": 2}, "multimodal_cfg"),
    ],
)
def test_other_architectures_are_refused_before_the_weights(section, change, message, tmp_path):
    config = json.loads((PLAIN / CONFIG).read_text())
    config["model_cfg"].setdefault(section, {}).update(change)
    (tmp_path / CONFIG).write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"{message}.*plain ViT models"):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: f"clip.{name}",
        lambda name: f"model.clip.{name}",
        lambda name: name.replace("visual.", "visual._orig_mod."),
    ],
)
def test_a_trainers_wrappers_are_taken_off(wrap, tmp_path):
    shutil.copy(PLAIN / "open_clip_config.json", tmp_path)
    tensors = load_file(PLAIN / "open_clip_model.safetensors")
    file = tmp_path / "epoch.safetensors"
    save_file({wrap(name): tensor for name, tensor in tensors.items()}, file)
    np.testing.assert_equal(read_checkpoint(file).weights, read_checkpoint(PLAIN).weights)
