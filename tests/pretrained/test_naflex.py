"""SigLIP 2 NaFlex against transformers, from raw pictures of many shapes."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import BERT, TEXTS, assert_same_vectors, pair, random_bundle, run_card
from tests.helpers import REFERENCE, noise_picture, run, write_video
from tests.pretrained.test_transformers import BODY, close, randomised, transformers
from vlmo_jax.configs import finetune
from vlmo_jax.evaluation.figure import draw_maps
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.maps import word_maps
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.resizing import as_seen, fit, input_size
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import PATCH_DROPOUT

BUDGET = 23  # odd, and no square
SHAPES = [(61, 37), (40, 91), (24, 24), (300, 5), (3, 200), (1, 1), (640, 480)]
PICTURES = [noise_picture(seed, size) for seed, size in enumerate(SHAPES)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("naflex")
    vision = BODY | {"patch_size": 4, "num_patches": 16}
    text = BODY | {"vocab_size": 400, "max_position_embeddings": 12}
    randomised("Siglip2Model", folder, vision_config=vision, text_config=text)
    transformers.Siglip2ImageProcessorPil(patch_size=4, max_num_patches=BUDGET).save_pretrained(
        folder
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):  # a small one of Gemma's kind
        shutil.copy(REFERENCE / "open_clip/siglip2" / name, folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return vlmo_jax.load(folder)


def theirs(folder, **options):
    processor = transformers.Siglip2ImageProcessorPil.from_pretrained(folder)
    inputs = processor(PICTURES, return_tensors="pt", **options)
    model = transformers.Siglip2Model.from_pretrained(folder).requires_grad_(False)
    return model.get_image_features(**inputs).pooler_output


def test_pictures_of_any_shape_in_any_batch(folder, model):
    together = model.embed_images(PICTURES)
    close(together, theirs(folder), unit=True)
    alone = np.concatenate([model.embed_images(picture) for picture in PICTURES])
    np.testing.assert_allclose(alone, together, atol=1e-6)


def test_image_size_sets_the_budget(folder):
    larger = vlmo_jax.load(folder, image_size=32)
    close(larger.embed_images(PICTURES), theirs(folder, max_num_patches=64), unit=True)


def test_every_size_gets_transformers_grid(model):
    from transformers.models.siglip2.image_processing_pil_siglip2 import (
        get_image_size_for_max_num_patches,
    )

    rng, vision = np.random.default_rng(0), model.module.config.vision
    for width, height, budget in rng.integers(1, [6000, 6000, 1025], size=(2000, 3)).tolist():
        ours = input_size(width, height, replace(vision, patch_size=16, max_patches=budget))
        assert ours[::-1] == get_image_size_for_max_num_patches(height, width, 16, budget)


def test_a_frame_holds_its_picture_however_long(model):
    vision = replace(model.module.config.vision, max_patches=600)
    picture = noise_picture(size=(1200, 8))
    np.testing.assert_array_equal(as_seen(fit(picture, vision), vision), picture)


def test_padding_is_unseen_under_patch_dropout_and_on_cudnns_path(model, monkeypatch):
    config, frames = model.module.config, np.array(model.preprocess(PICTURES[:3]))
    noisy = frames.copy()
    for frame, picture in zip(noisy, PICTURES, strict=False):
        frame[0, 1 + np.prod(input_size(*picture.size, config.vision)) // 16 :] = 255
    assert (noisy != frames).any()
    dropping = Model(replace(config, vision=replace(config.vision, patch_dropout=0.4)))

    @jax.jit
    def encode(frames):
        rngs = {PATCH_DROPOUT: jax.random.key(0)}
        return dropping.apply({"params": model.params}, frames, method="encode_visual", rngs=rngs)

    np.testing.assert_allclose(encode(noisy), encode(frames), atol=1e-6)

    kernel, calls = jax.nn.dot_product_attention, []

    def stand_in(*arrays, **options):
        calls.append(options["key_value_seq_lengths"].shape)
        return kernel(*arrays, **options | {"implementation": "xla"})

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    fused = run(Model(config, Compute(cudnn=True)), model.params, "encode_visual", noisy)
    np.testing.assert_allclose(fused, model.embed_images(PICTURES[:3]), atol=1e-5)
    assert set(calls) == {(3,)}


def test_its_export_gives_our_vectors_and_reads_back(folder, model, tmp_path):
    bundle = read_checkpoint(folder)
    write_transformers(bundle, tmp_path)
    found = run_card(tmp_path, pictures=PICTURES, texts=TEXTS)
    assert type(found["model"]).__name__ == "Siglip2Model"
    assert_same_vectors(found, model, PICTURES)
    assert read_checkpoint(tmp_path).config == bundle.config


@pytest.mark.slow
def test_its_export_gives_our_vectors_in_sentence_transformers(folder, model, tmp_path):
    pytest.importorskip("sentence_transformers")
    write_transformers(read_checkpoint(folder), tmp_path)
    found = run_card(tmp_path, blocks=2, pictures=PICTURES, texts=TEXTS)
    assert_same_vectors(found, model, PICTURES)


def test_its_vision_tower_is_exported_alone_but_with_no_other_text_tower(model, tmp_path):
    vision = model.module.config.vision
    with pytest.raises(vlmo_jax.UserError, match="only with SigLIP's own text tower"):
        write_transformers(random_bundle(pair(vision, BERT)), tmp_path)
    write_transformers(random_bundle(ModelConfig(vision, None)), tmp_path)
    assert_same_vectors(run_card(tmp_path, pictures=PICTURES), vlmo_jax.load(tmp_path), PICTURES)


def test_a_map_has_the_pictures_shape(model, tmp_path):
    draw_maps(word_maps(model._run, PICTURES[1], ["dog"], 0, 0), ["dog"], tmp_path / "map.png")
    assert model.attention_maps(PICTURES[1], ["dog", "beach"]).shape == (2, 1, 7, 3)


@pytest.fixture
def config(folder, data_dir):
    config = finetune.get_config()
    config.update(dataset="toy", data_dir=data_dir, init_from=str(folder))
    config.update(batch_size=8, steps=2, eval_every=2)
    return config


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"image_size": 24, "augment": True},
        {"cache_frozen": True, "optimizer.freeze_layers": 1, "lora.rank": 2},
        {"dataset": "toy_clips", "video.layers": 1, "video.frames": 2},
    ],
    ids=["plain", "cached", "clips"],
)
def test_it_is_fine_tuned_and_searched(config, keys, vlmo, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config.update_from_flattened_dict(keys)
    assert np.isfinite(vlmo_jax.train(config, tmp_path / "run").history[-1]["loss"])
    write_video(tmp_path / "photos/clip.mp4")
    PICTURES[1].resize((80, 182)).save(tmp_path / "photos/tall.png")
    vlmo_jax.build_index(tmp_path / "photos", tmp_path / "index", str(tmp_path / "run"))
    assert "tall.png" in vlmo("search", tmp_path / "index", "a dog")[1]


def test_aggregation_is_refused(config, tmp_path):
    config.scene_text.layers = 2
    with pytest.raises(vlmo_jax.UserError, match="any shape cannot train with scene_text"):
        vlmo_jax.train(config, tmp_path)
