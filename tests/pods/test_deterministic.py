import jax
import numpy as np
import pytest

from tests.helpers import toy_config
from vlmo_jax.inference import runner
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.training import step
from vlmo_jax.training.run import Run


@pytest.mark.parametrize("wanted", [False, True])
def test_the_step_and_validation_are_compiled_as_the_config_says(
    wanted, data_dir, tmp_path, monkeypatch
):
    given = []

    def as_on_a_gpu(platform, compute):
        given.append(compiler_options("gpu", compute))
        return given[-1]

    for module in (step, runner):
        monkeypatch.setattr(module, "compiler_options", as_on_a_gpu)
    config = toy_config(data_dir)
    config.deterministic = wanted
    run = Run(config, tmp_path)
    runner.Runner(run.model, {}, None)
    assert [each.get("xla_gpu_deterministic_ops", False) for each in given] == [wanted] * 2
    # XLA refuses an option that it does not know, on any platform.
    assert jax.jit(lambda x: x + 1, compiler_options=given[0])(np.float32(1)) == 2
