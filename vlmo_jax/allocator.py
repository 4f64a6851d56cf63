"""Keeps freed memory in the process, for training on a CPU.

XLA asks for a step's whole scratch space anew each step. glibc gives so large a block back to the
kernel at once, so each step would fault in and zero gigabytes of pages.
"""

import ctypes
import importlib.util
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from malloc.h


def keep_freed_memory() -> None:
    """It is for a process that we own, and has to come before JAX starts its threads."""
    tuned = {"MALLOC_ARENA_MAX", "GLIBC_TUNABLES"} & os.environ.keys()
    plugins = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    accelerated = plugins and os.environ.get("JAX_PLATFORMS") != "cpu"
    if tuned or accelerated or "jax" in sys.modules or platform.libc_ver()[0] != "glibc":
        return
    # Only the main arena can hold a block of over 64 MiB.
    for option, value in {M_ARENA_MAX: 1, M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}.items():
        ctypes.CDLL(None).mallopt(option, value)
