import gc
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

# Child processes inherit all these settings.
if os.environ.get("VLMO_TEST_ON_GPU"):  # for the tests marked `gpu`
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
else:
    # All other tests hold float32 numbers and count CPU devices. On a machine with a GPU, they
    # would get bfloat16, and each worker would ask for three quarters of the card.
    os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    # `dtype=auto` then means float32, also on a CPU that has bfloat16 units.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    # Compiling takes far longer than running at these sizes.
    xla_flags = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
    if version("jaxlib").startswith("0.10."):  # 0.12 aborts on this flag
        xla_flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ["XLA_FLAGS"] = xla_flags
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Linux gives a process 65,530 mappings, and XLA crashes once its programs have used them."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Cuts of the rendered datasets: toy, toy_pairs, toy_signs, toy_clips and more."""
    from tests.helpers import build_toys

    return build_toys(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, data_dir):
    """The workdir of a few steps with ITC, ITM and MLM."""
    import vlmo_jax
    from tests.helpers import toy_config

    workdir = tmp_path_factory.mktemp("trained")
    vlmo_jax.train(toy_config(data_dir), workdir)
    return workdir


@pytest.fixture
def vlmo(capsys):
    """Runs the command, and gives its exit code and all that it printed."""
    from vlmo_jax.commands import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return code, captured.out + captured.err

    return run
