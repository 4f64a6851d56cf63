"""How much memory a step needs, how much there is, and what to change if it does not fit."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax

from vlmo_jax.distributed.launchers import node_tasks
from vlmo_jax.errors import UserError
from vlmo_jax.storage.full_disk import full_disk_sign

# The share of a GPU's memory that JAX takes. jaxlib reads either name, and refuses both together.
FRACTION, OLD_FRACTION = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
DEFAULT_FRACTION = 0.75
# Of a machine's memory, what a step on its CPU takes by choice, and what it takes if it must.
MODEST_SHARE, LARGEST_SHARE = 0.25, 0.75
STATE_SHARE = 0.5  # weights and moments that fill more of a device are sharded first
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Need(NamedTuple):
    """The bytes that a step needs of one device, beside those that it may have."""

    capacity: float
    state: int
    batches: int = 0
    scratch: int = 0  # the compiler's, for all that the step computes on its way
    gradients: int = 0  # about how much of the scratch memory does not shrink with the rows
    other: int = 0
    refusal: str = ""  # why there are no figures, if the compiler found the step too large

    @property
    def total(self) -> float:
        return math.inf if self.refusal else self.state + self.batches + self.scratch + self.other

    @property
    def fits(self) -> bool:
        return not self.refusal and self.total <= self.capacity

    @property
    def excess(self) -> float:
        """How many times too large the activations are."""
        if self.refusal:  # which does not say by how much
            return 2
        activations = max(self.scratch - self.gradients, 0)
        room = self.capacity - (self.total - activations)
        return activations / max(room, 1)


class Footprint(NamedTuple):
    """The config keys that trade time for memory, and change no result."""

    remat: bool
    accumulation: int
    sharding: str
    shard_group: int = 0

    @classmethod
    def of(cls, config: Any) -> "Footprint":
        """A key that is not set starts at its quickest value."""
        return cls(
            bool(config.remat), config.accumulation or 1, config.sharding, config.shard_group
        )

    def flags(self, given: "Footprint") -> str:
        """The command-line flags that turn `given` into this."""
        changed = {k: v for k, v in self._asdict().items() if v != getattr(given, k)}
        return " ".join(f"--config.{key}={value}" for key, value in changed.items())


class Leeway(NamedTuple):
    """The ways in which a run's footprint can shrink."""

    rows: int  # of the batch, on one device
    devices: int
    on_a_cpu: bool = False
    keys: Collection[str] = Footprint._fields  # those that may change

    def unset_in(self, config: Any) -> "Leeway":
        """What a run may choose by itself."""
        return self._replace(keys=[key for key in self.keys if getattr(config, key) is None])

    def smaller(self, tried: Footprint, need: Need) -> Footprint | None:
        """The next thing to try, or None if nothing is left.

        Accumulation repeats the dual encoder's forward pass, and remat repeats every forward pass.
        So accumulation comes first, except on many accelerators, which would exchange weights or
        gradients again for each part.
        """
        sharded = self._sharded(tried)
        if sharded and need.state > STATE_SHARE * need.capacity:
            return sharded
        if need.state >= need.capacity:
            return None
        in_parts, with_remat = self._in_more_parts(tried, need.excess), self._with_remat(tried)
        if self.on_a_cpu or self.devices == 1:
            return in_parts or with_remat or sharded
        return with_remat or in_parts or sharded

    def shrink(self, first: Footprint, measure: Callable[[Footprint], Need]) -> Footprint:
        """The first footprint that fits, or else the one that comes nearest."""
        needs: dict[Footprint, Need] = {}
        footprint: Footprint | None = first
        while footprint:
            need = needs[footprint] = measure(footprint)
            if need.fits:
                return footprint
            footprint = self.smaller(footprint, need)
        return min(needs, key=lambda each: needs[each].total)

    def _sharded(self, tried: Footprint) -> Footprint | None:
        if "sharding" not in self.keys or self.devices == 1 or tried.sharding == "full":
            return None
        return tried._replace(sharding="full", shard_group=0)

    def _with_remat(self, tried: Footprint) -> Footprint | None:
        if "remat" not in self.keys or tried.remat:
            return None
        return tried._replace(remat=True)

    def _in_more_parts(self, tried: Footprint, excess: float) -> Footprint | None:
        if "accumulation" not in self.keys or tried.accumulation == self.rows:
            return None
        more = (n for n in range(tried.accumulation + 1, self.rows) if self.rows % n == 0)
        enough = (n for n in more if n >= tried.accumulation * excess)
        return tried._replace(accumulation=next(enough, self.rows))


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
