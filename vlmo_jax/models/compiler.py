"""What XLA is told, beyond its defaults."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from vlmo_jax.models.compute import Compute

CPU_INFO = Path("/proc/cpuinfo")
ON_A_CPU = {
    # Activations take half the time with AVX-512, on a CPU that has it.
    "xla_cpu_prefer_vector_width": 512,
    # bfloat16 is rounded wherever the program says so.
    "xla_allow_excess_precision": False,
}
FLOAT32_WITH_AVX512 = {
    # Products go to Eigen, which there trains faster than YNNPACK. With AVX2 alone it takes a third
    # longer, and it has no use of bfloat16 units.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
}
ON_A_GPU = {
    # Products go to cuBLAS, so that a card runs the program that `vlmo plan` counts without one.
    "xla_gpu_enable_triton_gemm": False,
    # Passes that share weights stay apart: joining their products copies their tokens.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # Else XLA keeps some of the tokens between layers in float32.
    "xla_allow_excess_precision": False,
}


@cache
def compiler_options(platform: str, compute: Compute) -> dict[str, Any]:
    """For `jax.jit`. Options that XLA does not know are left out, but for determinism's."""
    platform = "gpu" if platform == "cuda" else platform
    suits_eigen = compute.dtype == "float32" and cpu_has("avx512f")
    on_a_cpu = ON_A_CPU | FLOAT32_WITH_AVX512 if suits_eigen else ON_A_CPU
    wanted: Any = {"cpu": on_a_cpu, "gpu": ON_A_GPU}.get(platform, {})
    options = {name: value for name, value in wanted.items() if _known({name: value})}
    if compute.deterministic and platform == "gpu":
        return options | {"xla_gpu_deterministic_ops": True}
    return options


def cpu_has(flag: str) -> bool:
    """As Linux names it."""
    return CPU_INFO.exists() and flag in CPU_INFO.read_text().split()


def _known(options: dict[str, Any]) -> bool:
    try:  # XLA drops and renames its options without notice
        jax.jit(lambda x: x + 1, compiler_options=options).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
