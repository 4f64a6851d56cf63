"""What a step costs, and what a chip can do."""

import math
import time
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


class Chip(NamedTuple):
    """An accelerator, by its maker's figures."""

    kind: str  # as JAX names it
    flops: float  # a second, of dense bfloat16 matrix products
    gibibytes: float
    bandwidth: float = 0.0  # bytes a second to its memory; only a GPU's estimate needs it

    @property
    def is_gpu(self) -> bool:
        return self.kind.startswith("NVIDIA")


CHIPS = {
    "v4": Chip("TPU v4", 275e12, 32),
    "v5e": Chip("TPU v5 lite", 197e12, 16),
    "v5p": Chip("TPU v5", 459e12, 95),
    "v6e": Chip("TPU v6 lite", 918e12, 32),
    # A GPU's memory is as XLA's own description of the card has it.
    "a100": Chip("NVIDIA A100-SXM4-80GB", 312e12, 79.2, 2.039e12),
    "h100": Chip("NVIDIA H100 80GB HBM3", 989e12, 79.1, 3.352e12),
    "h200": Chip("NVIDIA H200", 989e12, 141.0, 4.8e12),
}
# The products in cuDNN's attention. Its backward pass makes the scores again.
CUDNN_PRODUCTS = {"dot_product_attention_fwd_wrapper": 2, "dot_product_attention_bwd_wrapper": 5}


def matrix_flops(traced: jax.stages.Traced) -> float:
    """Of all devices, loops and recomputation included."""

    def count(jaxpr: Any) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
                total += 2 * terms * equation.outvars[0].aval.size
            elif products := CUDNN_PRODUCTS.get(equation.primitive.name):
                queries, keys = (operand.aval for operand in equation.invars[:2])
                total += products * 2 * queries.size * keys.shape[1]
            repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
            total += repeats * sum(map(count, jaxprs_in_params(equation.params)))
        return total

    jaxpr = traced.jaxpr.jaxpr
    return count(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def peak_flops(dtype: str) -> float:
    """Of one device: the stated rate of a chip in CHIPS, else the measured one."""
    stated = {chip.kind: chip.flops for chip in CHIPS.values()}
    return stated.get(jax.local_devices()[0].device_kind) or measured_flops(dtype)


@cache
def measured_flops(dtype: str, side: int = 0) -> float:
    """The best of many large matrix products on one device, since a busy machine slows some."""
    side = side or (768 if jax.default_backend() == "cpu" else 8192)
    matrix = jax.device_put(jnp.ones((side, side), dtype), jax.local_devices()[0])
    seconds: list[float] = []
    jax.block_until_ready(matrix @ matrix)  # which compiles it
    while len(seconds) < 5 or sum(seconds) < 0.3:
        start = time.perf_counter()
        jax.block_until_ready(matrix @ matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
