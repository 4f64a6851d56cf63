"""DINOv3 against transformers, from raw pictures."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import vlmo_jax
from tests.exporting.models import (
    BERT,
    DINOV2,
    TEXTS,
    assert_same_vectors,
    pair,
    random_bundle,
    run_card,
)
from tests.helpers import noise_picture
from tests.pretrained.test_transformers import VISION, close, randomised, torch, transformers
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.resizing import fit
from vlmo_jax.models.config import ModelConfig, RotaryConfig
from vlmo_jax.pretrained.families.vit import IMAGENET

PICTURES = [noise_picture(seed, size) for seed, size in enumerate([(61, 37), (9, 12), (300, 410)])]
PROCESSOR = {
    "image_processor_type": "DINOv3ViTImageProcessorFast",
    "size": {"height": 24, "width": 24},
}
BIASES = "query_bias", "value_bias", "proj_bias", "mlp_bias"
GATED = {"use_gated_mlp": True, "hidden_act": "silu"}
VARIANTS = {
    "plain": {"num_register_tokens": 2},
    "gated": GATED | {"num_register_tokens": 3, "key_bias": True, "rope_theta": 30.0},
    "bare": GATED | dict.fromkeys(BIASES, False),
}


def write_dinov3(folder, variant="plain", **changes):
    model = randomised("DINOv3ViTModel", folder, **VISION | VARIANTS[variant] | changes)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return model


def processed(side=24):
    """The processor's steps, since it needs torchvision: rescale, resize in floats, normalise."""
    rows = []
    for picture in PICTURES:
        pixels = torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 255
        rows.append(torch.nn.functional.interpolate(pixels, side, mode="bilinear", antialias=True))
    mean, std = (torch.tensor(IMAGENET[key])[:, None, None] for key in ("mean", "std"))
    return (torch.cat(rows) - mean) / std


@pytest.mark.parametrize("variant", VARIANTS)
def test_its_vectors_and_those_of_its_export(variant, tmp_path):
    expected = write_dinov3(tmp_path / "start", variant)(processed()).pooler_output
    close(vlmo_jax.load(tmp_path / "start").embed_images(PICTURES), expected, unit=True)

    bundle = read_checkpoint(tmp_path / "start")
    write_transformers(bundle, tmp_path)
    exported, loading = transformers.AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert type(exported).__name__ == "DINOv3ViTModel"
    assert not any(loading.values())
    close(exported(processed()).pooler_output.detach(), expected)
    assert read_checkpoint(tmp_path).config == bundle.config


@pytest.mark.parametrize("size", [16, 40])
def test_another_resolution(size, tmp_path):
    expected = write_dinov3(tmp_path)(processed(size)).pooler_output
    close(vlmo_jax.load(tmp_path, image_size=size).embed_images(PICTURES), expected, unit=True)


def test_pixels_are_not_rounded_unless_another_processor_is_named(tmp_path):
    write_dinov3(tmp_path)
    vision = read_checkpoint(tmp_path).config.vision
    pixels = (np.stack([fit(each, vision) for each in PICTURES]) / 255 - vision.mean) / vision.std
    close(pixels, processed().permute(0, 2, 3, 1))
    assert fit(PICTURES[0], vision, exact=False).dtype == np.float32  # so batches have one type

    transformers.ViTImageProcessorPil(size=PROCESSOR["size"]).save_pretrained(tmp_path)
    assert fit(PICTURES[0], read_checkpoint(tmp_path).config.vision).dtype == np.uint8


CROP = {"size": {"shortest_edge": 29}, "do_center_crop": True, "crop_size": 24, "resample": 3}


@pytest.mark.parametrize("settings", [{"size": 32}, CROP], ids=["squash", "crop"])
def test_with_transformers_own_processor(settings, tmp_path):
    pytest.importorskip("torchvision")
    theirs = write_dinov3(tmp_path / "start")
    processor = transformers.DINOv3ViTImageProcessor(**settings)
    processor.save_pretrained(tmp_path / "start")
    model, inputs = vlmo_jax.load(tmp_path / "start"), processor(PICTURES, return_tensors="pt")
    close(model.embed_images(PICTURES), theirs(**inputs).pooler_output, unit=True)
    write_transformers(read_checkpoint(tmp_path / "start"), tmp_path)
    assert_same_vectors(run_card(tmp_path, pictures=PICTURES), model, PICTURES)


@pytest.fixture
def paired(tmp_path):
    """The model with a text tower, whose export lies in `tmp_path`."""
    write_dinov3(tmp_path / "start")
    bundle = random_bundle(pair(read_checkpoint(tmp_path / "start").config.vision, BERT))
    write_transformers(bundle, tmp_path)
    write_export(bundle, tmp_path / "ours")
    return vlmo_jax.load(tmp_path / "ours")


def test_a_pair_is_exported(paired, tmp_path):
    exported = transformers.AutoModel.from_pretrained(tmp_path).requires_grad_(False)
    expected = exported.get_image_features(pixel_values=processed()).pooler_output
    close(paired.embed_images(PICTURES), expected, unit=True)


def test_a_pairs_card_runs(paired, tmp_path):
    pytest.importorskip("torchvision")
    assert_same_vectors(run_card(tmp_path, pictures=PICTURES, texts=TEXTS), paired, PICTURES)


def test_the_layers_may_have_their_names_in_memory(tmp_path):
    model = write_dinov3(tmp_path)
    expected, file = read_checkpoint(tmp_path).weights, tmp_path / "model.safetensors"
    assert load_file(file).keys() != model.state_dict().keys()
    save_file({key: tensor.numpy() for key, tensor in model.state_dict().items()}, file)
    np.testing.assert_equal(read_checkpoint(tmp_path).weights, expected)


def test_another_gate_is_refused(tmp_path):
    write_dinov3(tmp_path, "gated", hidden_act="gelu")
    with pytest.raises(vlmo_jax.UserError, match="gates its feed-forwards by gelu"):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize("layer_scale", [0.0, 1.0])
def test_no_family_exports_other_rotary_positions(layer_scale, tmp_path):
    stack = replace(DINOV2.stack, layer_scale=layer_scale)
    vision = replace(DINOV2, stack=stack, absolute_positions=False, rotary=RotaryConfig(100.0, 3))
    with pytest.raises(vlmo_jax.UserError, match="cannot give this model's vectors: it has"):
        write_transformers(random_bundle(ModelConfig(vision, None)), tmp_path)
