"""Layers are ordinary Flax submodules, however they are run."""

from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import pytest

from tests.helpers import MICRO, model_of, random_batch, random_params, vlmo
from vlmo_jax.models.layers import Compute

CONFIG = vlmo(replace(MICRO, layers=3), 16, 30, 7)
TARGET = ("stack", "layer_1", "attention", "value")


def doubling(call, args, kwargs, context):
    output = call(*args, **kwargs)
    return 2 * output if context.module.path == TARGET else output


@pytest.mark.parametrize("remat", [False, True])
def test_an_interceptor_reaches_one_layer_on_cold_and_warm_caches_and_leaves_no_trace(remat):
    model, params = model_of(CONFIG, Compute(remat=remat)), random_params(CONFIG)
    frames = random_batch(CONFIG, 3 + remat)["frames"]  # a shape that nothing has traced

    def encode(params):
        return model.apply({"params": params}, frames, method="encode_visual")

    def intercepted(params):
        with nn.intercept_methods(doubling):
            return encode(params)

    doubled = jax.tree_util.tree_map_with_path(
        lambda path, x: 2 * x if tuple(part.key for part in path[:4]) == TARGET else x, params
    )
    cold, plain, warm, expected = jax.jit(
        lambda: (intercepted(params), encode(params), intercepted(params), encode(doubled))
    )()
    np.testing.assert_allclose(cold, expected, atol=1e-6)
    np.testing.assert_allclose(warm, expected, atol=1e-6)
    assert np.abs(plain - expected).max() > 1e-3


def test_under_remat_layers_are_one_loop_unless_their_outputs_are_captured():
    model, frames = model_of(CONFIG, Compute(remat=True)), random_batch(CONFIG, 2)["frames"]

    def encode(params, **options):
        return model.apply({"params": params}, frames, method="encode_visual", **options)

    assert "scan[" in str(jax.make_jaxpr(encode)(random_params(CONFIG)))
    _, seen = jax.eval_shape(lambda p: encode(p, capture_intermediates=True), random_params(CONFIG))
    assert {"layer_0", "layer_1", "layer_2"} <= seen["intermediates"]["stack"].keys()
