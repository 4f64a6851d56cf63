import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.helpers import ROOT, match_logits, micro_model, model_of, random_batch, random_params
from vlmo_jax.models import compiler, hardware
from vlmo_jax.models.attention import attend
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.hardware import choose_compute


@pytest.fixture(autouse=True)
def default_precision():
    with jax.default_matmul_precision(None):
        yield


@pytest.mark.parametrize(("flag", "dtype"), [("avx512_bf16", "bfloat16"), ("avx2", "float32")])
def test_a_cpu_gets_bfloat16_only_if_it_has_the_units(flag, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "CPU_INFO", tmp_path / "cpuinfo")
    compiler.CPU_INFO.write_text(f"flags\t: fpu sse {flag} fma\n")
    assert choose_compute() == Compute(dtype, cpu=True, exact=False)
    assert choose_compute("float32") == Compute("float32", cpu=True, exact=True)
    with jax.default_matmul_precision("highest"):
        assert choose_compute() == choose_compute("float32")


@pytest.mark.parametrize(("capability", "modern"), [("7.5", False), ("8.0", True), ("10.0", True)])
def test_a_card_before_ampere_gets_float32_and_no_probe(capability, modern, monkeypatch):
    client, probes = SimpleNamespace(platform_version="PJRT C API\ncuda 13000"), []
    card = SimpleNamespace(compute_capability=capability, client=client)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(hardware, "cudnn_works", lambda wanted: probes.append(wanted) or True)
    compute = choose_compute(deterministic=True)
    assert (compute.dtype, compute.cudnn) == ("bfloat16" if modern else "float32", modern)
    assert probes == [True] * modern


def products(compute):
    """The text of each matrix product in a fused pass and its gradient."""
    config = micro_model(heads=("itm",))
    batch = random_batch(config, 2)
    inputs = batch["frames"], batch["tokens"], batch["lengths"]

    def loss(params):
        return (
            model_of(config, compute).apply({"params": params}, *inputs, method=match_logits).sum()
        )

    program = jax.jit(jax.grad(loss)).lower(random_params(config)).as_text()
    return re.findall(r"stablehlo\.dot_general.*", program)


def test_float32_asks_for_every_product_in_full():
    found = products(Compute("float32"))
    assert found and all("precision = [HIGHEST, HIGHEST]" in each for each in found)


def test_a_cpu_multiplies_two_bfloat16_into_float32_forward_and_backward():
    linear = [each for each in products(Compute("bfloat16", cpu=True)) if "batching" not in each]
    assert linear and all(re.search(r"bf16>, tensor<\w+bf16>\) -> .*f32>", each) for each in linear)


def test_the_cpus_product_and_its_gradients_are_those_of_the_rounded_numbers():
    rng = np.random.default_rng(0)
    x, w, g = (np.float32(rng.normal(size=shape)) for shape in [(5, 7), (7, 3), (5, 3)])
    y, backward = jax.vjp(Compute("bfloat16", cpu=True).matmul, x, w)
    ours = y, *backward(g)
    x, w, g = (each.astype(jnp.bfloat16).astype(np.float64) for each in (x, w, g))
    for found, expected in zip(ours, (x @ w, g @ w.T, x.T @ g), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def compare_on_four_devices():
    """As JAX's partitioner for cuDNN, the stand-in leaves each operand sharded as it comes, and
    as cuDNN, it reads the first lengths that it is given."""

    def kernel(q, k, v, lengths):
        return attend(q, k, v, lengths=lengths[: len(q)])

    def partition(mesh, operands, result):
        return mesh, kernel, operands[0].sharding, tuple(each.sharding for each in operands)

    partitioned = custom_partitioning(kernel)
    partitioned.def_partition(partition, sharding_rule="b q h d, b k h d, b k h d, n -> b q h d")
    jax.nn.dot_product_attention = lambda q, k, v, bias, key_value_seq_lengths, **_: partitioned(
        q, k, v, key_value_seq_lengths
    )
    mesh = Mesh(np.array(jax.devices()), ("data",))
    x = np.float32(np.random.default_rng(0).normal(size=(8, 10, 2, 8)))
    lengths = np.arange(2, 10)  # a constant, which every device has whole

    @jax.jit
    def fused(x):
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return attend(x, x, x, lengths=jnp.asarray(lengths), cudnn=True)

    found = fused(jax.device_put(x, NamedSharding(mesh, PartitionSpec("data"))))
    np.testing.assert_allclose(found, attend(x, x, x, lengths=lengths), atol=1e-5)


def test_each_device_gives_cudnn_the_lengths_of_its_own_rows():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    script = f"from {__name__} import compare_on_four_devices as compare; compare()"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)
