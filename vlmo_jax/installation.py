"""Whether this installation can work. It imports nothing heavy, so that it can be asked first."""

import sys
from importlib.metadata import PackageNotFoundError, version

from vlmo_jax.console import log
from vlmo_jax.errors import UserError


def check_platform() -> None:
    if sys.platform == "win32":
        raise UserError(
            "vlmo-jax runs on Linux and macOS, and not on Windows, where the readers of its "
            "datasets do not. Install it under the Windows Subsystem for Linux (WSL 2)."
        )


def warn_about_mixed_cuda() -> None:
    """The two cuDNN packages write the same files, so whichever came last has spoilt the other."""
    if installed("jax-cuda12-plugin") and installed("nvidia-cudnn-cu13"):
        log.warning(
            "JAX here is built for CUDA 12, but another package, probably torch, has "
            "installed the libraries of CUDA 13 in the same folders. In a new environment, install "
            "the `cuda13` extra in place of `cuda`, or install torch's CPU build first."
        )


def installed(package: str) -> str | None:
    """Its version, if it is installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def versions() -> str:
    """What a bug report needs."""
    python = ".".join(map(str, sys.version_info[:3]))
    others = ", ".join(f"{name} {installed(name)}" for name in ("jax", "jaxlib", "flax", "grain"))
    return f"vlmo-jax {installed('vlmo-jax') or 'from source'} (Python {python}, {others})"
