"""What this machine's devices can do, and so how a model computes on them."""

import logging
from functools import cache

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.errors import unknown
from vlmo_jax.models.attention import attend
from vlmo_jax.models.compiler import compiler_options, cpu_has
from vlmo_jax.models.compute import Compute

DTYPES = ("auto", "float32", "bfloat16")
FULL_PRECISION = ("highest", "float32")  # what JAX_DEFAULT_MATMUL_PRECISION may ask for
AMPERE = 8.0  # the compute capability with which NVIDIA's cards got bfloat16 and fused attention


def choose_compute(dtype: str = "auto", deterministic: bool = False) -> Compute:
    """With `auto`, bfloat16 wherever the hardware multiplies it. float32 is exact everywhere."""
    if dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    if dtype == "auto" and jax.config.values["jax_default_matmul_precision"] in FULL_PRECISION:
        dtype = "float32"
    exact, platform = dtype == "float32", jax.default_backend()
    if dtype == "auto":
        dtype = "bfloat16" if has_bfloat16_units() else "float32"
    fused = platform == "gpu" and dtype == "bfloat16" and has_bfloat16_units()
    return Compute(
        dtype,
        cudnn=fused and _is_nvidia() and cudnn_works(deterministic),
        deterministic=deterministic,
        cpu=platform == "cpu",
        exact=exact,
    )


def has_bfloat16_units() -> bool:
    """A T4 or a V100 has none. Of CPUs, AMD's have them from Zen 4, and recent Xeons do."""
    if jax.default_backend() == "cpu":
        return cpu_has("avx512_bf16")
    return not _is_nvidia() or float(jax.local_devices()[0].compute_capability) >= AMPERE


def _is_nvidia() -> bool:
    return "cuda" in jax.local_devices()[0].client.platform_version.lower()


@cache
def cudnn_works(deterministic: bool = False) -> bool:
    """Compares cuDNN's gradients with XLA's on small cases that have a bias and padding."""
    keys = jax.random.split(jax.random.key(0), 4)
    qkv = [jax.random.normal(key, (2, 38, 2, 64), jnp.bfloat16) for key in keys[:3]]
    inputs = (*qkv, jax.random.normal(keys[3], (2, 38, 38)))

    def energy(inputs: tuple[Array, Array, Array, Array], cudnn: bool) -> Float[Array, ""]:
        (q, k, v, bias), lengths = inputs, jnp.array([38, 21])
        every_query = attend(q, k, v, bias, lengths, cudnn=cudnn)
        q, k, v = (x[..., :34] for x in (q, k, v))  # the depth of base-plus
        one_query = attend(q[:, :1], k, v, bias[:, :1], lengths, cudnn=cudnn)
        return jnp.sum(every_query**2, dtype="float32") + jnp.sum(one_query**2, dtype="float32")

    # Some cards have no deterministic kernel for a bias's gradient.
    options = compiler_options(jax.default_backend(), Compute(deterministic=deterministic))
    gradient = jax.jit(jax.grad(energy), static_argnums=1, compiler_options=options)
    try:
        for fused, plain in zip(gradient(inputs, True), gradient(inputs, False), strict=True):
            if not jnp.abs(fused - plain).max() <= 0.05 * jnp.abs(plain).max():
                raise ArithmeticError("its gradients differ from XLA's")
    except Exception as error:  # drivers and library versions fail in many ways
        logging.getLogger(__name__).warning(f"Using XLA's attention, as cuDNN's failed: {error}")
        return False
    return True
