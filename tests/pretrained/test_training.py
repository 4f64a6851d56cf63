"""Runs that start from the less usual towers: each form has to survive every part of training."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict

import vlmo_jax
from tests.helpers import noise_picture, start_of
from tests.pretrained.test_sentence_encoder import write_dense, write_modules
from tests.pretrained.test_transformers import TEXT, VISION, randomised, torch
from vlmo_jax.configs import finetune, oa_trans
from vlmo_jax.inference.maps import word_maps
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.embeddings import draw_kept_tokens
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

UNEVEN = VISION | {"image_size": 30}  # like so400m, its patches leave 6 pixels over


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    randomised("Dinov2WithRegistersModel", folder / "dino", **VISION, use_swiglu_ffn=True)
    randomised("SiglipVisionModel", folder / "siglip", **UNEVEN)
    randomised("CLIPVisionModelWithProjection", folder / "clip", **VISION, projection_dim=12)
    randomised("RobertaModel", text := folder / "sentences", **TEXT)
    write_modules(text, ("Pooling", {}), ("Dense", {}))
    write_dense(text / "2_Dense", torch.nn.Linear(24, 10))
    tokenizer = learn_tokenizer(["a red circle at top left"] * 2, 50, 9)
    (text / "tokenizer.json").write_text(tokenizer.to_json())
    return folder


def config_for(data_dir, source, **values):
    config = finetune.get_config()
    config.update(dataset="toy", data_dir=data_dir, init_from=str(source))
    config.update(batch_size=8, steps=2, eval_every=0, **values)
    return config


def test_a_sentence_encoder_keeps_its_dense_layer(sources, data_dir):
    config = config_for(data_dir, sources / "dino", init_text_from=str(sources / "sentences"))
    _, report = start_of(config)
    assert {"text_pool/dense_0/kernel", "patch_embedding/registers"} <= set(report.loaded)


@pytest.mark.parametrize(("name", "pooling"), [("siglip", "attention"), ("clip", "first")])
def test_a_lone_tower_grows_language_experts(name, pooling, sources, data_dir):
    config = config_for(data_dir, sources / name, tokenizer="learn")
    bundle, report = start_of(config, [Dataset("toy", data_dir)["train"]])
    assert bundle.config.vision.pooling == pooling
    assert "vision_projection/kernel" in report.fresh


def test_registers_are_never_dropped_and_never_taken_for_patches(sources):
    bundle = read_checkpoint(sources / "dino")
    vision = replace(bundle.config.vision, patch_dropout=0.7)
    kept = draw_kept_tokens(jax.random.key(0), vision).tolist()
    assert len(kept) == 1 + 3 + 4 and kept[-4:] == [10, 11, 12, 13]

    model = Model(bundle.config).bind({"params": unflatten_dict(bundle.weights, sep="/")})
    frames = np.zeros((1, 1, 24, 24, 3), np.uint8)
    assert jax.eval_shape(lambda: model.vision_tower.patch_vectors(frames, 2)).shape == (
        1,
        1,
        9,
        24,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "dino"])
def test_masked_patches_and_fusion(name, sources, data_dir, tmp_path):
    config = config_for(data_dir, sources / name, tokenizer="learn")
    config.loss.update(itm=1.0, mim=1.0)
    config.model.update(codebook_size=8, vl_layers=1)
    history = vlmo_jax.train(config, tmp_path).history
    assert np.isfinite(history[-1]["loss"])
    assert vlmo_jax.load(tmp_path).attention_maps(noise_picture(), "red").shape == (1, 1, 3, 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "dino"])
def test_clips_with_objects(name, sources, data_dir, tmp_path):
    config = oa_trans.get_config("tiny")
    config.update(dataset="toy_clips", data_dir=data_dir, batch_size=8, steps=2, eval_every=0)
    config.update(init_from=str(sources / name), init_text_from=str(sources / "sentences"))
    config.image_size = 30 if name == "siglip" else 24
    config.model.update(width=24, layers=2, heads=3, patch_size=8, text_length=7)
    config.video.layers = 1
    assert np.isfinite(vlmo_jax.train(config, tmp_path).history[-1]["loss"])
    maps = word_maps(open_runner(tmp_path)[0], noise_picture(), ["red"], 0, 0)
    assert maps.frames.shape == (1, 24, 24, 3)  # what the 3 x 3 patches cover
