"""DINOv3 and Perception Encoder in the rest of the library: maps, cuDNN, training and search."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import BERT, pair, random_bundle
from tests.helpers import run, write_video
from tests.pretrained.test_dinov3 import PICTURES, write_dinov3
from tests.pretrained.test_perception_encoder import BASE
from tests.pretrained.test_training import config_for
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.attention import mask_bias
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import PATCH_DROPOUT


@pytest.fixture(scope="module")
def dinov3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dinov3")
    write_dinov3(folder, "gated")
    return folder


@pytest.fixture(scope="module")
def paired(dinov3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paired")
    write_export(random_bundle(pair(read_checkpoint(dinov3).config.vision, BERT)), folder)
    return folder


@pytest.fixture(scope="module", params=["dinov3", "perception"])
def model(request, paired):
    return vlmo_jax.load(paired if request.param == "dinov3" else BASE)


def test_cudnns_path_gives_the_same_vectors(model, monkeypatch):
    kernel, keys = jax.nn.dot_product_attention, []

    def stand_in(q, k, *arrays, **options):
        keys.append(k.shape[1])
        return kernel(q, k, *arrays, **options | {"implementation": "xla"})

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    fused = Model(model.module.config, Compute(cudnn=True))
    vectors = run(fused, model.params, "encode_visual", model.preprocess(PICTURES))
    np.testing.assert_allclose(vectors, model.embed_images(PICTURES), atol=1e-5)
    assert keys and not any(count % 2 for count in keys)


def test_dropping_patches_equals_hiding_them(model):
    """It would not, if the kept patches turned by their new places."""
    config, frames = model.module.config, model.preprocess(PICTURES)
    dropping = Model(replace(config, vision=replace(config.vision, patch_dropout=0.5)))

    @jax.jit
    def both_ways(params):
        bound = dropping.bind({"params": params}, rngs={PATCH_DROPOUT: jax.random.key(0)})
        tower = bound.vision_tower
        tokens = tower.embed(frames)
        visible = jnp.zeros((1, tokens.count, tokens.count), bool).at[..., tower.kept].set(True)
        hidden = tower.stack(tokens, mask=mask_bias(visible))
        return tower.stack(tower.thinned(tokens)), hidden[:, tower.kept]

    np.testing.assert_allclose(*both_ways(model.params), atol=1e-5)


def test_attention_maps(model):
    maps = model.attention_maps(PICTURES[0], ["dog", "beach"])
    assert maps.shape == (2, 1, 3, 3) and len(np.unique(maps)) == maps.size


@pytest.fixture(params=["dinov3", "perception"])
def config(request, dinov3, paired, data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if request.param == "perception":
        return config_for(data_dir, BASE)
    return config_for(data_dir, dinov3, init_text_from=str(paired))


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"image_size": 32, "augment": True, "model.patch_dropout": 0.3},
        {"lora.rank": 2, "dataset": "toy_clips", "video.layers": 1, "video.frames": 2},
    ],
    ids=["plain", "lora_on_clips"],
)
def test_it_is_fine_tuned_and_searched(config, keys, vlmo, tmp_path):
    config.update_from_flattened_dict(keys)
    assert np.isfinite(vlmo_jax.train(config, tmp_path / "run").history[-1]["loss"])
    write_video(tmp_path / "photos/clip.mp4")
    PICTURES[2].save(tmp_path / "photos/tall.png")
    vlmo_jax.build_index(tmp_path / "photos", tmp_path / "index", str(tmp_path / "run"))
    assert "tall.png" in vlmo("search", tmp_path / "index", "a dog")[1]


@pytest.mark.slow
def test_the_cache_of_frozen_layers_changes_no_loss(config, tmp_path):
    config.augment, config.optimizer.freeze_layers = False, 1
    config.model.temperature = 0.01  # so that the loss tells vectors apart
    plain = vlmo_jax.train(config, tmp_path / "plain").history[-1]["loss"]
    config.cache_frozen = True
    cached = vlmo_jax.train(config, tmp_path / "cached").history[-1]["loss"]
    assert cached == pytest.approx(plain, abs=1e-4)


@pytest.mark.slow
def test_dinov3_starts_a_vlmo(dinov3, data_dir, tmp_path):
    config = config_for(data_dir, dinov3, tokenizer="learn")
    config.loss.update(itm=1.0, mlm=1.0, mim=1.0, caption=1.0)
    config.model.update(codebook_size=8, vl_layers=1)
    assert np.isfinite(vlmo_jax.train(config, tmp_path).history[-1]["loss"])
    model = vlmo_jax.load(tmp_path)
    assert 0 < model.match(PICTURES[0], "a red circle")[0] < 1
    assert len(model.caption(PICTURES[:2])) == 2
