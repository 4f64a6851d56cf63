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
    kind: str  # as JAX names it
    flops: float  # a second, of dense bfloat16 matrix products, as its maker states
    gibibytes: int


CHIPS = {
    "v4": Chip("TPU v4", 275e12, 32),
    "v5e": Chip("TPU v5 lite", 197e12, 16),
    "v5p": Chip("TPU v5", 459e12, 95),
    "v6e": Chip("TPU v6 lite", 918e12, 32),
    "h100": Chip("NVIDIA H100 80GB HBM3", 989e12, 80),
}


def matrix_flops(traced: jax.stages.Traced) -> float:
    """Of all devices, loops and recomputation included. cuDNN's attention is not seen."""

    def count(jaxpr: Any) -> float:
        total = 0.0
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
                total += 2 * terms * equation.outvars[0].aval.size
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
    """The best of a few large matrix products on one device."""
    side = side or (768 if jax.default_backend() == "cpu" else 8192)
    matrix = jax.device_put(jnp.ones((side, side), dtype), jax.local_devices()[0])
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        jax.block_until_ready(matrix @ matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
