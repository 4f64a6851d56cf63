"""What XLA is told, beyond its defaults."""

from functools import cache
from typing import Any

import jax
import numpy as np

FOR_SPEED: dict[str, dict[str, Any]] = {
    # Matrix products go to Eigen, which is faster at them than YNNPACK. Reductions stay.
    "cpu": {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"},
    # They go to cuBLAS, so that a card runs the program that `vlmo plan` counts without one.
    "gpu": {"xla_gpu_enable_triton_gemm": False},
}


@cache
def compiler_options(platform: str, deterministic: bool = False) -> dict[str, Any]:
    """For `jax.jit`. An option for speed is left out where XLA does not know it."""
    platform = "gpu" if platform == "cuda" else platform
    options = FOR_SPEED.get(platform, {})
    if options and not _known(options):
        options = {}
    if deterministic and platform == "gpu":
        return options | {"xla_gpu_deterministic_ops": True}
    return options


def _known(options: dict[str, Any]) -> bool:
    try:  # XLA drops and renames its options without notice
        jax.jit(lambda x: x + 1, compiler_options=options).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
