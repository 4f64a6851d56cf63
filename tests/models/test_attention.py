from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import softmax

from tests.helpers import MICRO, model_of, random_batch, random_params, run, vlmo
from vlmo_jax.console import log
from vlmo_jax.models.attention import attend
from vlmo_jax.models.hardware import choose_compute, cudnn_works
from vlmo_jax.models.layers import Compute


@pytest.mark.parametrize("causal", [False, True])
def test_against_numpy(causal):
    rng = np.random.default_rng(0)
    q, k, v = rng.normal(size=(3, 2, 5, 3, 4)).astype("f")
    bias, lengths = rng.normal(size=(3, 5, 5)).astype("f"), np.array([5, 2])
    ours = np.asarray(attend(q, k, v, bias, lengths, causal))
    for row, query, head in np.ndindex(2, 5, 3):
        seen = min(lengths[row], query + 1) if causal else lengths[row]
        scores = k[row, :seen, head] @ q[row, query, head] / 2 + bias[head, query, :seen]
        np.testing.assert_allclose(
            ours[row, query, head], softmax(scores) @ v[row, :seen, head], atol=1e-5
        )


def odd_model(frames=1):
    """5 tokens in an image, 13 when fused, and heads of depth 10."""
    config = vlmo(replace(MICRO, width=20), image_size=16, vocab_size=30, text_length=8)
    if frames > 1:
        stack = replace(config.vision.stack, time_layers=2, frames=frames)
        config = replace(config, vision=replace(config.vision, stack=stack))
    batch = random_batch(config, 4)
    clips = np.concatenate([np.roll(batch["frames"], n, axis=0) for n in range(frames)], axis=1)
    return config, random_params(config), (clips, batch["tokens"], batch["lengths"])


def passes(model, frames, tokens, lengths):
    return model.fuse(frames, tokens, lengths), model.vision_tower(frames, second_pair=True)


@pytest.mark.parametrize(("frames", "attentions"), [(1, 5), (3, 11)])
def test_what_cudnn_is_given_suits_it_and_changes_no_number(monkeypatch, frames, attentions):
    original, calls = jax.nn.dot_product_attention, []

    def stand_in(q, k, v, bias, implementation, **options):
        remainders = q.shape[1] % 2, k.shape[1] % 2, q.shape[-1] % 8
        calls.append((implementation, remainders, bias.shape[0], "mask" in options))
        return original(q, k, v, bias, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    config, params, inputs = odd_model(frames)
    with nn.intercept_methods(lambda call, args, kwargs, _: call(*args, **kwargs)):  # so no cache
        padded = run(model_of(config, Compute(cudnn=True)), params, passes, *inputs)
    plain = run(model_of(config), params, passes, *inputs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), padded, plain)
    assert calls == [("cudnn", (0, 0, 0), 1, False)] * attentions


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without cuDNN")
def test_a_failed_probe_falls_back_with_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    assert not cudnn_works()
    assert "Using XLA's attention" in caplog.text
    assert choose_compute() == Compute("float32", cudnn=False, cpu=True)


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU, and VLMO_TEST_ON_GPU=1")
@pytest.mark.parametrize("frames", [1, 3])
def test_cudnn_in_bfloat16_matches_float32_in_values_and_gradients(frames):
    config, params, inputs = odd_model(frames)
    assert choose_compute() == Compute("bfloat16", cudnn=True, exact=False)

    def measure(compute):
        def energy(params):
            outputs = model_of(config, compute).apply({"params": params}, *inputs, method=passes)
            return sum(jax.numpy.sin(leaf).sum() for leaf in jax.tree.leaves(outputs))

        return jax.tree.leaves(jax.jit(jax.value_and_grad(energy))(params))

    for fast, exact in zip(measure(choose_compute()), measure(Compute()), strict=True):
        assert np.abs(fast - exact).max() <= 0.1 * np.abs(exact).max() + 1e-3
