"""How much memory there is, and what is said when it runs out."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from vlmo_jax.distributed.launchers import node_tasks
from vlmo_jax.errors import UserError
from vlmo_jax.storage.full_disk import full_disk_sign

# The share of a GPU's memory that JAX takes. jaxlib reads either name, and refuses both together.
FRACTION, OLD_FRACTION = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
DEFAULT_FRACTION = 0.75
# Of a machine's memory, what a step on its CPU takes by choice, and what it takes if it must.
MODEST_SHARE, LARGEST_SHARE = 0.25, 0.75
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def device_capacity(state: int) -> float:
    """The bytes that a step may take on each of this host's devices, where `state` lies on each."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit", math.inf)
    tasks = node_tasks()
    memory = machine_memory() / jax.local_device_count() / (tasks.total if tasks else 1)
    # Gradients are nearly as large as the state, and no choice shrinks them.
    return min(max(MODEST_SHARE * memory, 2 * state), LARGEST_SHARE * memory)


def machine_memory() -> int:
    """In bytes, or the lower limit of this process's container or job."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Of the process's control group and each one above it, in version 2 or 1 of Linux's layout."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        group = Path(name.lstrip("/"))
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        for each in (group, *group.parents):
            file = CGROUP_ROOT / controllers / each / file_name
            if os.access(file, os.R_OK) and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


def return_freed_memory() -> None:
    """glibc keeps what loading, compiling and saving have freed, which comes to gigabytes.

    A step on a CPU cannot reuse it, since its scratch memory is one large block.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def gpu_memory_fraction() -> float:
    """The share of a GPU's memory that a run in this environment may use."""
    if os.environ.get(FRACTION) and os.environ.get(OLD_FRACTION):
        raise UserError(f"JAX refuses {OLD_FRACTION} beside {FRACTION}. Unset the first.")
    name = _fraction_name()
    given = os.environ.get(name) or DEFAULT_FRACTION
    try:
        return float(given)
    except ValueError:
        raise UserError(f"{name} must be a number, such as 0.9, not {given!r}.") from None


def _fraction_name() -> str:
    return OLD_FRACTION if os.environ.get(OLD_FRACTION) else FRACTION


def total_bytes(tree: Any) -> int:
    """Of arrays or their shapes, over all devices, without the copies."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def bytes_on_a_device(tree: Any) -> int:
    """Of arrays, or of shapes that have a sharding."""
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


def is_out_of_memory(error: Exception) -> bool:
    # A checkpoint that meets a full disk fails with RESOURCE_EXHAUSTED too.
    return "RESOURCE_EXHAUSTED" in str(error) and not full_disk_sign(error)


@contextmanager
def explain_out_of_memory(next_flags: Callable[[], str]) -> Iterator[None]:
    """Turns XLA's pages of buffers into a few lines. `next_flags` gives what is left to try."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
        if not is_out_of_memory(error):
            raise
        raise UserError(_explanation(next_flags(), str(error).splitlines()[0])) from error


def _explanation(flags: str, reason: str) -> str:
    lines = [f"A device ran out of memory: {reason[:200]}"]
    if flags:
        lines.append(f"Try {flags}, which changes no result.")
    else:
        lines.append("Use more devices, a smaller batch_size or a smaller model.")
    if jax.default_backend() == "gpu" and (share := gpu_memory_fraction()) < 0.9:
        lines.append(
            f"JAX takes {share:.0%} of a GPU's memory. {_fraction_name()}=0.9 gives it more."
        )
    lines.append("`vlmo plan`, given this config and a --topology, finds the flags that fit.")
    return "\n".join(lines)
