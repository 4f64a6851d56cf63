"""The rewriting of dense layers to 8 bits, against NumPy's product."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from vlmo_jax.exporting.int8 import quantise  # noqa: E402

GRAPH = """<ir_version: 10, opset_import: ["" : 21]>
    dense (float[rows, 64] x) => (float[rows, 48] y) { y = PRODUCT(x, kernel) }"""


def quantised(kernel, path, operator="MatMul", **options):
    model = onnx.parser.parse_model(GRAPH.replace("PRODUCT", operator))
    model.graph.initializer.append(onnx.numpy_helper.from_array(kernel, "kernel"))
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    quantise(path, **options)
    session = onnxruntime.InferenceSession(path)
    return lambda x: session.run(None, {"x": x})[0]


@pytest.mark.parametrize("operator", ["MatMul", "Gemm<alpha=1.0, beta=0.0>"])
@pytest.mark.parametrize("seed", range(3))
def test_each_token_and_channel_keeps_its_own_precision(seed, operator, tmp_path):
    rng = np.random.default_rng(seed)
    kernel = np.float32(rng.normal(size=(64, 48)) * 10 ** rng.uniform(-3, 3, size=48))
    x = np.float32(rng.normal(size=(9, 64)) * 10 ** rng.uniform(-3, 3, size=(9, 1)))
    kernel[:, 0], x[0], x[1], x[2] = 0, 0, np.abs(x[1]) + 1, -np.abs(x[2]) - 1
    product = quantised(kernel, tmp_path / "dense.onnx", operator)

    typical = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(kernel, axis=0)) / 8
    assert (np.abs(product(x) - x @ kernel) <= 0.06 * typical).all()
    assert (np.abs(product(x[3:4]) - product(x)[3]) <= 1e-5 * typical[3]).all()
    assert (tmp_path / "dense.onnx.data").stat().st_size < kernel.nbytes / 3


def test_an_exact_kernel_stays_float(tmp_path):
    rng = np.random.default_rng(0)
    kernel, x = rng.random((64, 48), np.float32), rng.random((3, 64), np.float32)
    product = quantised(kernel, tmp_path / "dense.onnx", exact=[kernel])
    np.testing.assert_allclose(product(x), x @ kernel, rtol=1e-5)
