from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from tests.helpers import micro_model, model_of, random_batch, random_params, run, with_scene_text
from vlmo_jax.models.config import SceneTextConfig, StackConfig, TextConfig
from vlmo_jax.models.model import initial_params
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.objectives.loss import LossConfig, total_loss

BERT = TextConfig(StackConfig(8, 1, 2, 16, post_norm=True, final_norm=False), 30, 7, projection=16)
MOME = micro_model(heads=("ftc", "itc"))
VIT = replace(MOME.vision, relative_bias=False, absolute_positions=True)
PATHS = {
    "mome": MOME,
    "vit": replace(MOME, vision=VIT, text=BERT),
    "siglip": replace(MOME, vision=replace(VIT, class_token=False, pooling="attention"), text=BERT),
}
ROWS = 5


def reading(path="vit", layers=2, gated=False):
    return replace(PATHS[path], scene_text=SceneTextConfig(BERT, layers, gated))


def scene_text(seed=0, found=(1,) * ROWS):
    rng, found = np.random.default_rng(seed), np.array(found, bool)
    lengths = np.where(found, rng.integers(3, 7, ROWS), 2)
    return SceneText(rng.integers(30, size=(ROWS, 7)), lengths, rng.random((ROWS, 7, 4)), found)


FRAMES = random_batch(MOME, ROWS)["frames"]


@pytest.mark.parametrize("path", PATHS)
def test_a_shut_gate_leaves_the_image_vector_alone_and_an_open_one_is_the_paper(path):
    config = reading(path, gated=True)
    params = random_params(config)

    @jax.jit
    def encode(gate):
        gates = {"gates": gate + np.zeros((2, 2), np.float32)}
        changed = {"params": params | {"aggregation": params["aggregation"] | gates}}
        return model_of(config).apply(changed, FRAMES, *scene_text(), method="encode_visual")

    plain = run(model_of(PATHS[path]), params, "encode_visual", FRAMES)
    ungated = run(model_of(reading(path)), params, "encode_visual", FRAMES, *scene_text())
    np.testing.assert_allclose(encode(0.0), plain, atol=1e-6)
    np.testing.assert_allclose(encode(1.0), ungated, atol=1e-6)
    assert abs(encode(0.01) - plain).max() > 1e-5  # so a gradient can open it


@pytest.mark.parametrize("layers", [1, 2])
def test_what_each_vector_can_see(layers):
    config, ocr = reading(layers=layers), scene_text()
    params = random_params(config)
    encode = jax.jit(lambda ocr: run(model_of(config), params, with_scene_text, FRAMES, ocr))
    first, other = encode(ocr), encode(scene_text(seed=1))
    assert np.allclose(first.vector, other.vector, atol=1e-6) == (layers == 1)
    assert not np.allclose(first.fusion, encode(ocr._replace(boxes=1 - ocr.boxes)).fusion)
    padding = np.arange(7) >= ocr.lengths[:, None]
    repadded = encode(ocr._replace(tokens=np.where(padding, 0, ocr.tokens)))
    np.testing.assert_allclose(first.fusion, repadded.fusion, atol=1e-6)


def test_the_box_projection_starts_by_kaimings_uniform_rule():
    wide = replace(BERT, stack=replace(BERT.stack, width=256))
    config = replace(PATHS["vit"], scene_text=SceneTextConfig(wide, 1))

    @jax.jit
    def first_kernel(key):
        return initial_params(config, key)["aggregation"]["boxes"]["kernel"]

    kernel, limit = first_kernel(jax.random.key(0)), np.sqrt(6 / 4)
    assert 0.98 * limit < abs(kernel).max() <= limit
    assert kernel.std() == pytest.approx(limit / np.sqrt(3), rel=0.05)


def oracle(pictures, texts, temperature):
    if len(texts) < 2:
        return 0.0
    logits = np.asarray(pictures, np.float64) @ np.asarray(texts).T / temperature
    return np.mean([logsumexp(logits, axis) - np.diag(logits) for axis in (0, 1)])


def test_both_losses_against_numpy_with_ocr_in_all_some_one_or_none():
    model, pairs = model_of(reading()), random_batch(MOME, ROWS)
    params, weights = random_params(model.config), LossConfig((("itc", 0.9), ("ftc", 0.1)))
    loss = jax.jit(jax.value_and_grad(total_loss, has_aux=True), static_argnums=(1, 2))
    encode = jax.jit(lambda ocr: run(model, params, with_scene_text, pairs["frames"], ocr))
    texts = run(model, params, "encode_text", pairs["tokens"], pairs["lengths"])
    for temperature, found in [
        (0.07, [1, 1, 1, 1, 1]),
        (0.07, [1, 0, 1, 1, 0]),
        (0.07, [0, 0, 1, 0, 0]),
        (0.07, [0, 0, 0, 0, 0]),
        (0.001, [0, 1, 0, 0, 1]),
    ]:
        ocr, scale = scene_text(found=found), {"itc_log_scale": np.float32(-np.log(temperature))}
        batch = pairs | {f"ocr_{name}": value for name, value in ocr._asdict().items()}
        (total, terms), gradients = loss(params | scale, model, weights, batch, jax.random.key(0))
        vectors, temperature = encode(ocr), max(temperature, 0.01)
        itc = oracle(vectors.vector, texts, temperature)
        ftc = oracle(vectors.fusion[ocr.found], texts[ocr.found], temperature)
        expected = [itc, ftc, 0.9 * itc + 0.1 * ftc]
        np.testing.assert_allclose([terms["itc"], terms["ftc"], total], expected, rtol=1e-4)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
        assert gradients["itc_log_scale"] != 0
        assert gradients["fusion_projection"]["kernel"].any() == (sum(found) > 1)
