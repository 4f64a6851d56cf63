import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tests.exporting.models import SIGLIP
from tests.helpers import MICRO, ROOT, model_of, random_batch, random_weights, vlmo
from tests.models.test_fusion_layers import SLOTS, above, batch_for
from vlmo_jax.distributed import sharding
from vlmo_jax.distributed.sharding import batch_sharding, make_mesh
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import OptimizerConfig
from vlmo_jax.models.layers import Compute
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.training.step import make_init, make_step

ROWS = 80  # no other axis has this length
HEADS = ("itc", "itm", "mlm")


def one_step(mesh, accumulation=1, remat=False):
    config = vlmo(replace(MICRO, vl_layers=0, layers=3), 16, 30, 7, heads=HEADS, drop_path=0.3)
    model, optimizer = model_of(config, Compute(remat=remat)), OptimizerConfig(1, 9)
    batch = random_batch(config, ROWS) | {"picture_id": np.arange(ROWS) % 11}
    loss = LossConfig(tuple(zip(HEADS, (1.0, 1.0, 0.25), strict=True)), accumulation=accumulation)
    inputs = make_init(model, optimizer, mesh)(0, random_weights(config))
    inputs = inputs, jax.device_put(batch, batch_sharding(mesh)), 0
    step = make_step(model, loss, optimizer, mesh).lower(*inputs).compile()
    state, metrics = step(*inputs)
    return metrics, state.optimizer[1][0].mu, step.as_text()  # a tenth of the gradient


def compare():
    metrics, gradient, _ = one_step(make_mesh(jax.devices()[:1]))
    metrics_8, gradient_8, program = one_step(make_mesh(None, "hybrid", 4), 2, remat=True)
    for name in metrics:
        np.testing.assert_allclose(metrics_8[name], metrics[name], rtol=1e-5)
    for path, expected in jax.device_get(gradient).items():
        error = np.abs(np.asarray(gradient_8[path]) - expected).max()
        assert expected.any() and error <= 1e-4 * np.abs(expected).max() + 1e-8, path
    assert gradient_8["stack/layer_0/vision/up/kernel"].addressable_data(0).shape == (16, 64 // 4)
    # Of the whole batch, a device holds only ids, vectors and its own strip of similarities.
    held = set(re.findall(rf"\[((?:\d+,)*{ROWS}(?:,\d+)*)\]", program))
    assert f"{ROWS // 8},{ROWS}" in held
    assert max(np.prod(list(map(int, shape.split(",")))) for shape in held) <= ROWS * MICRO.width


def compare_fusion_layers():
    """With towers that learn too."""
    terms = ("itc", "itm", "mlm", "caption")
    config, optimizer = above(SIGLIP, *terms, sign_slots=SLOTS, dropout=0.3), OptimizerConfig(1, 9)
    batch, loss = batch_for(config, 16), LossConfig(tuple((name, 1.0) for name in terms))

    def step_on(mesh):
        state = make_init(model_of(config), optimizer, mesh)(0, random_weights(config))
        step = make_step(model_of(config), loss, optimizer, mesh)
        return step(state, jax.device_put(batch, batch_sharding(mesh)), 0)[1]

    expected = step_on(make_mesh(jax.devices()[:1]))
    for mesh in make_mesh(None, "data"), make_mesh(None, "full"), make_mesh(None, "hybrid", 4):
        for name, value in step_on(mesh).items():
            np.testing.assert_allclose(value, expected[name], rtol=1e-4, err_msg=name)


def on_eight_devices(function):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    script = f"from {__name__} import {function.__name__} as function; function()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)


def test_sharding_remat_and_accumulation_change_no_number_and_gather_no_batch():
    on_eight_devices(compare)


@pytest.mark.slow
def test_no_sharding_changes_a_number_of_fusion_layers():
    on_eight_devices(compare_fusion_layers)


@pytest.mark.parametrize(
    ("kind", "group", "shape"),
    [("data", 0, (8, 1)), ("full", 0, (1, 8)), ("hybrid", 0, (2, 4)), ("hybrid", 2, (4, 2))],
)
def test_groups_stay_inside_a_node(kind, group, shape, monkeypatch):
    monkeypatch.setattr(sharding, "Mesh", lambda grid, axes: grid)
    common = {"platform": "gpu", "device_kind": "a GPU"}
    gpus = [SimpleNamespace(id=n, process_index=n, slice_index=n % 2, **common) for n in range(8)]
    grid = make_mesh(gpus, kind, group)
    assert grid.shape == shape and len({gpu.process_index for gpu in grid.flat}) == 8
    assert kind == "full" or all(len({gpu.slice_index for gpu in row}) == 1 for row in grid)
    with pytest.raises(UserError, match="must divide the 4 devices"):
        make_mesh(gpus, "hybrid", 8)
