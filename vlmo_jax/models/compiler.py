"""What XLA is told, beyond its defaults."""

from functools import cache
from typing import Any

import jax
import numpy as np

# Matrix products go to Eigen, which is faster at them than YNNPACK. Reductions stay.
ON_A_CPU = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}
# Products go to cuBLAS, so the program is the one that `vlmo plan` counts, which cannot autotune.
ON_A_GPU = {"xla_gpu_enable_triton_gemm": False}


@cache
def compiler_options(platform: str) -> dict[str, Any]:
    options: Any = {"cpu": ON_A_CPU, "gpu": ON_A_GPU}.get(platform)
    if not options:
        return {}
    try:  # XLA drops and renames its options without notice
        jax.jit(lambda x: x + 1, compiler_options=options).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options
