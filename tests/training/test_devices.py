import os
import subprocess
import sys

import jax
import numpy as np

from tests.helpers import ROOT, micro_model, random_batch, random_weights
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.training.optimizer import OptimizerConfig
from vlmo_jax.training.sharding import by_row, make_mesh
from vlmo_jax.training.step import make_init, make_step


def one_step(devices):
    """The metrics and the gradient, which is ten times Adam's first moment after one step."""
    config, mesh, optimizer = micro_model(drop_path=0.3), make_mesh(devices), OptimizerConfig(1, 9)
    batch = random_batch(config, 16) | {"picture_id": np.arange(16) % 11}
    loss = LossConfig((("itc", 1.0), ("itm", 1.0), ("mlm", 0.25)))
    state = make_init(Model(config), optimizer, mesh)(0, random_weights(config))
    step = make_step(Model(config), loss, optimizer, mesh)
    state, metrics = step(state, jax.device_put(batch, by_row(mesh)), 0)
    return metrics, {path: 10 * np.asarray(m) for path, m in state.optimizer[1][0].mu.items()}


def compare():
    assert jax.device_count() == 8
    (metrics, gradient), (metrics_8, gradient_8) = map(one_step, [jax.devices()[:1], jax.devices()])
    for name in metrics:
        np.testing.assert_allclose(metrics_8[name], metrics[name], rtol=1e-5)
    for path, expected in gradient.items():
        assert np.abs(gradient_8[path] - expected).max() <= 1e-4 * np.abs(expected).max() + 1e-7, (
            path
        )
    assert all(np.any(leaf) for leaf in gradient.values())


def test_loss_and_gradients_are_the_same_on_1_and_8_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    script = f"from {__name__} import compare; compare()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)
