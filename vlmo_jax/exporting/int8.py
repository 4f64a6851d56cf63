"""Rewrites an ONNX graph so that its dense layers multiply 8-bit integers, with no calibration.

onnxruntime's `quantize_dynamic` has one scale for a whole batch of activations. A few tokens with
huge values then take the precision of all others, and a vector depends on the rest of its batch.
Here each token has its own scale, and so has each output channel of a kernel.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from jaxtyping import Float
from onnx import helper, numpy_helper

# A CPU without VNNI adds two products in 16 bits, and 2 · 255 · 64 is the most that fits.
LARGEST_WEIGHT = 64
LEVELS = 254  # steps across a token's range; one is spare for the rounding of its zero point
SMALLEST_STEP = np.float32(1e-12)  # for a token or a channel that is all zeros


def quantise(path: Path, exact: Sequence[np.ndarray] = ()) -> None:
    """Replaces the graph at `path` and its file of weights. The kernels in `exact` stay float."""
    model = onnx.load(path)
    graph = model.graph
    constants = {each.name: each for each in graph.initializer}
    values = *graph.input, *graph.value_info
    matrices = {each.name for each in values if len(each.type.tensor_type.shape.dim) == 2}
    builder = _Builder()
    for node in graph.node:
        is_dense = _is_product(node) and node.input[0] in matrices and node.input[1] in constants
        kernel = numpy_helper.to_array(constants[node.input[1]]) if is_dense else None
        if kernel is None or any(np.array_equal(kernel, each) for each in exact):
            builder.nodes.append(node)
        else:
            builder.product(node.input[0], kernel, node.output[0])

    read = _names_read(builder.nodes)
    kept = [each for each in (*graph.initializer, *builder.constants) if each.name in read]
    graph.CopyFrom(helper.make_graph(builder.nodes, graph.name, graph.input, graph.output, kept))
    weights = path.with_name(f"{path.name}.data")
    weights.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(model, path, save_as_external_data=True, location=weights.name)


def _is_product(node: onnx.NodeProto) -> bool:
    """jax2onnx writes `jnp.matmul` as a MatMul, and the operator @ as a Gemm that adds nothing."""
    if node.op_type != "Gemm":
        return node.op_type == "MatMul"
    settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return settings == {"alpha": 1.0, "beta": 0.0}


def _names_read(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Also within the bodies of loops and branches."""
    inner = (_names_read(each.g.node) for node in nodes for each in node.attribute)
    return {name for node in nodes for name in node.input}.union(*inner)


class _Builder:
    """Collects a graph's nodes and constants. A value is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def product(self, x: str, kernel: Float[np.ndarray, "inputs outputs"], output: str) -> None:
        """With x ≈ step · (codes - zero) and kernel ≈ scale · weights,

        x @ kernel ≈ step · scale · (codes @ weights - zero · Σ weights).
        """
        op = self._op
        scale = np.maximum(np.abs(kernel).max(axis=0) / LARGEST_WEIGHT, SMALLEST_STEP)
        weights = np.rint(kernel / scale).astype(np.int8)
        sums = scale * weights.sum(axis=0, dtype=np.float32)

        codes, step, zero = self._tokens(x)
        integers = op("MatMulInteger", codes, weights)
        scaled = op("Mul", op("Cast", integers, to=onnx.TensorProto.FLOAT), scale)
        centred = op("Gemm", zero, -sums[None], scaled)
        self.nodes.append(helper.make_node("Mul", [centred, step], [output]))

    def _tokens(self, x: str) -> tuple[str, str, str]:
        """The uint8 codes of the rows of `x`, and a column each of their steps and zero points."""
        op, width = self._op, np.array([1])
        low = op("Min", op("ReduceMin", x, width), np.float32(0))
        high = op("Max", op("ReduceMax", x, width), np.float32(0))
        step = op("Max", op("Div", op("Sub", high, low), np.float32(LEVELS)), SMALLEST_STEP)
        zero = op("Round", op("Div", op("Neg", low), step))
        zero_codes = op("Cast", op("Squeeze", zero, width), to=onnx.TensorProto.UINT8)
        return op("QuantizeLinear", x, op("Squeeze", step, width), zero_codes, axis=0), step, zero

    def _op(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"int8_value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
