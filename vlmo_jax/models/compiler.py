"""What XLA is told, beyond its defaults."""

from functools import cache
from typing import Any

import jax
import numpy as np

# Matrix products go to Eigen, which is faster at them than YNNPACK. Reductions stay.
ON_A_CPU = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


@cache
def compiler_options(platform: str) -> dict[str, Any]:
    if platform != "cpu":
        return {}
    try:  # XLA drops and renames its options without notice
        jax.jit(lambda x: x + 1, compiler_options=ON_A_CPU).lower(np.float32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return ON_A_CPU
