from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from tests.helpers import model_of, random_params, random_weights, run
from tests.models.test_scene_text import PATHS, ROWS, reading, scene_text
from vlmo_jax.models.model import initial_params

CLIPS = np.random.default_rng(0).integers(256, size=(ROWS, 3, 16, 16, 3), dtype=np.uint8)


def with_time(config, layers=2):
    stack = replace(config.vision.stack, time_layers=layers, frames=3)
    return replace(config, vision=replace(config.vision, stack=stack))


def encode(config, params, clips, *ocr):
    return run(model_of(config), params, "encode_visual", clips, *(ocr[0] if ocr else ()))


def silent_start(config):
    """Random image weights, and time as an image model gains it."""

    @jax.jit
    def new(key):
        fresh = flatten_dict(initial_params(config, key), sep="/")
        return {path: each for path, each in fresh.items() if "/time_" in path}

    times = {"stack/times": np.zeros((3, 16), np.float32)}
    return random_weights(config) | new(jax.random.key(0)) | times


@pytest.mark.parametrize("path", [*PATHS, "vista"])
def test_new_time_starts_with_no_effect(path):
    plain, ocr = (reading(), [scene_text()]) if path == "vista" else (PATHS[path], [])
    params = unflatten_dict(silent_start(with_time(plain)), sep="/")
    expected = encode(plain, params, CLIPS[:, :1], *ocr)
    np.testing.assert_allclose(
        encode(with_time(plain), params, CLIPS[:, :1], *ocr), expected, atol=1e-5
    )
    if not plain.vision.class_token:  # with nothing shared, frames do not meet at all
        average = encode(plain, params, CLIPS)
        np.testing.assert_allclose(encode(with_time(plain), params, CLIPS), average, atol=1e-5)


@pytest.mark.parametrize("path", PATHS)
def test_only_time_sees_the_order_and_clips_never_mix(path):
    config = with_time(PATHS[path])
    params, both = random_params(config), np.concatenate([CLIPS, CLIPS[:, ::-1], CLIPS[:1]])
    forwards, backwards, again = np.split(encode(config, params, both), [ROWS, 2 * ROWS])
    assert abs(forwards - backwards).max(axis=1).min() > 1e-4
    np.testing.assert_allclose(again[0], forwards[0], atol=1e-6)
    averaged = encode(PATHS[path], params, both)
    np.testing.assert_allclose(averaged[:ROWS], averaged[ROWS:-1], atol=1e-6)


def test_every_part_of_time_learns_from_the_second_step():
    """From Frozen-in-Time's zeros, the query and the key never would."""
    config = with_time(PATHS["vit"])
    weights = silent_start(config)

    @jax.jit
    @jax.grad
    def gradient(weights):
        return encode(config, unflatten_dict(weights, sep="/"), CLIPS)[:, 0].sum()

    second = gradient(jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradient(weights)))
    assert all(each.any() for path, each in second.items() if "/time" in path)


@pytest.mark.parametrize("path", ["vit", "siglip"])
def test_the_anchor_pools_its_kept_patches(path):
    config = PATHS[path]
    params, keep = random_params(config), np.eye(4, dtype=bool)[[0, 1, 2, 3, 0]]
    model = model_of(config), params
    pooled = run(*model, lambda model, x: model.vision_tower(x, among=keep).vector, CLIPS[:, :1])
    alone = run(
        model_of(config),
        params,
        lambda model, x: model.vision_tower.patch_vectors(x, 2),
        CLIPS[:, :1],
    )
    np.testing.assert_allclose(pooled, alone[:, 0][keep], atol=1e-5)
