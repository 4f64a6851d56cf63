import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import (
    MICRO,
    match_logits,
    micro_model,
    model_of,
    random_batch,
    random_params,
    run,
    vlmo,
    with_parts,
)
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.models.layers import Compute, dropout_scale, unit
from vlmo_jax.models.sizes import SIZES
from vlmo_jax.models.vision_tower import PATCH_DROPOUT

CONFIG = micro_model(drop_path=0.5)
PARAMS, BATCH = random_params(CONFIG), random_batch(CONFIG, 4)
PAIR = BATCH["frames"], BATCH["tokens"], BATCH["lengths"]


@pytest.mark.parametrize(
    ("size", "released"),
    [("base", 202_445_470), ("base_plus", 184_980_734), ("large", 599_127_102)],
)
def test_parameter_counts_are_the_releases_less_its_unused_tensors(size, released):
    width = SIZES[size].width
    second_segment, text_positions = width, 40 * width * SIZES[size].relative_bias
    ours = sum(map(math.prod, weight_shapes(vlmo(SIZES[size])).values()))
    assert ours == released - second_segment - text_positions


def test_padding_changes_nothing():
    frames, tokens, lengths = PAIR
    other = np.where(np.arange(tokens.shape[1]) < lengths[:, None], tokens, 11)
    assert (other != tokens).any()
    for method in (match_logits, lambda model, _, *text: model.encode_text(*text)):
        outputs = [
            run(model_of(CONFIG), PARAMS, method, frames, t, lengths) for t in (tokens, other)
        ]
        np.testing.assert_array_equal(*outputs)


def test_a_rows_noise_depends_only_on_its_key():
    keys = jax.random.split(jax.random.key(0), 4)
    whole = run(model_of(CONFIG), PARAMS, match_logits, *PAIR, keys)
    part = run(model_of(CONFIG), PARAMS, match_logits, *(array[2:] for array in PAIR), keys[2:])
    np.testing.assert_allclose(whole[2:], part, atol=1e-6)
    assert np.abs(whole - run(model_of(CONFIG), PARAMS, match_logits, *PAIR)).max() > 1e-3


def test_stochastic_depth_drops_at_its_rate_and_keeps_the_mean():
    keys, rates = jax.random.split(jax.random.key(0), 20_000), jnp.array([[0.0], [0.1], [0.4]])
    scale = dropout_scale(keys, rates, (3, 2))
    np.testing.assert_allclose((scale == 0).mean(axis=0), np.tile(rates, 2), atol=0.01)
    np.testing.assert_allclose(scale.mean(axis=0), 1, atol=0.02)


def test_without_experts_there_is_one_feed_forward():
    stack = replace(CONFIG.vision.stack, experts=False, vl_layers=0)
    config = with_parts(replace(CONFIG, vision=replace(CONFIG.vision, stack=stack)), "itc", "itm")
    assert {path.split("/")[2] for path in weight_shapes(config) if "/up/" in path} == {"vision"}


def test_a_clip_is_the_mean_of_its_frames():
    singles = run(model_of(CONFIG), PARAMS, "encode_visual", BATCH["frames"])
    clip = run(model_of(CONFIG), PARAMS, "encode_visual", BATCH["frames"].swapaxes(0, 1))
    mean = singles.mean(axis=0)
    np.testing.assert_allclose(clip[0], mean / np.linalg.norm(mean), atol=1e-6)


def test_bfloat16_stays_near_float32_and_gives_float32():
    exact = run(model_of(CONFIG), PARAMS, "fuse", *PAIR)
    rough = run(model_of(CONFIG, Compute("bfloat16")), PARAMS, "fuse", *PAIR)
    assert rough.dtype == np.float32
    assert 0 < np.abs(rough - exact).max() < 0.05


@pytest.mark.parametrize("relative_bias", [False, True])
def test_patch_dropout_is_the_model_on_the_kept_patches_alone(relative_bias):
    """A dropped patch is as one that no query may see. The oracle hides it by a bias."""
    config = vlmo(replace(MICRO, relative_bias=relative_bias), 32, 30, 7)
    config = replace(config, vision=replace(config.vision, patch_dropout=0.25))
    variables, frames = {"params": random_params(config)}, random_batch(config, 2)["frames"]

    @jax.jit
    def both(key):
        dropping = model_of(config).bind(variables, rngs={PATCH_DROPOUT: key})
        kept, whole = dropping.vision_tower.kept, model_of(config).bind(variables)
        hidden = jnp.full((1, 17, 17), -1e30).at[..., kept].set(0)
        tokens = whole.stack(whole.vision_tower.embed(frames), mask=hidden)
        expected = unit(whole.vision_tower.vision_projection(tokens[:, 0]))
        return kept, dropping.encode_visual(frames), expected

    kept, ours, expected = both(jax.random.key(0))
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert kept[0] == 0 and len(set(kept.tolist())) == 1 + 12
    assert (both(jax.random.key(1))[0] != kept).any()
