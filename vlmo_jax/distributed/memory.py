"""What to change when a step does not fit in a device's memory."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax

from vlmo_jax.errors import UserError
from vlmo_jax.storage.full_disk import full_disk_sign

MEMORY_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"  # the share of a GPU's memory that JAX takes
DEFAULT_FRACTION = 0.75
STATE_SHARE = 0.5  # weights and moments that fill more of a device are sharded first


class Footprint(NamedTuple):
    """The config keys that trade time for memory, and change no result."""

    remat: bool
    accumulation: int
    sharding: str
    shard_group: int = 0

    @classmethod
    def of(cls, config: Any) -> "Footprint":
        return cls(config.remat, config.accumulation, config.sharding, config.shard_group)

    def smaller(
        self, rows: int, devices: int, state_share: float, scratch_excess: float = 2.0
    ) -> "Footprint | None":
        """The next thing to try, or None if nothing is left.

        `rows` are one device's. `state_share` is the part of its memory that weights and moments
        fill, and `scratch_excess` is how many times too large the step's scratch memory is.
        """
        can_shard = devices > 1 and self.sharding != "full"
        if can_shard and state_share > STATE_SHARE:
            return self._replace(sharding="full", shard_group=0)
        if state_share >= 1:
            return None
        if not self.remat:
            return self._replace(remat=True)
        more_parts = [n for n in range(self.accumulation + 1, rows + 1) if rows % n == 0]
        if more_parts:
            enough = (n for n in more_parts if n >= self.accumulation * scratch_excess)
            return self._replace(accumulation=next(enough, rows))
        return self._replace(sharding="full", shard_group=0) if can_shard else None

    def flags(self, given: "Footprint") -> str:
        """The command-line flags that turn `given` into this."""
        changed = {k: v for k, v in self._asdict().items() if v != getattr(given, k)}
        return " ".join(f"--config.{key}={value}" for key, value in changed.items())


def gpu_memory_fraction() -> float:
    """The share of a GPU's memory that a run in this environment may use."""
    given = os.environ.get(MEMORY_FRACTION) or DEFAULT_FRACTION
    try:
        return float(given)
    except ValueError:
        raise UserError(
            f"{MEMORY_FRACTION} must be a number, such as 0.9, not {given!r}."
        ) from None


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
def explain_out_of_memory(config: Any, state: Any) -> Iterator[None]:
    """Turns XLA's pages of buffers into a few lines. `state` is the run's, or its layout."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
        if not is_out_of_memory(error):
            raise
        raise UserError(_explanation(config, state, str(error).splitlines()[0])) from error


def _explanation(config: Any, state: Any, reason: str) -> str:
    device, devices, given = jax.local_devices()[0], jax.device_count(), Footprint.of(config)
    rows, limit = config.batch_size // devices, (device.memory_stats() or {}).get("bytes_limit")
    smaller = given.smaller(rows, devices, bytes_on_a_device(state) / limit if limit else 0)
    lines = [f"A device ran out of memory, with {rows} rows of the batch: {reason[:200]}"]
    if smaller:
        lines.append(f"Try {smaller.flags(given)}, which changes no result.")
    else:
        lines.append("Use more devices, a smaller batch_size or a smaller model.")
    if device.platform == "gpu" and MEMORY_FRACTION not in os.environ:
        lines.append(f"JAX takes 75% of a GPU's memory. {MEMORY_FRACTION}=0.9 gives it more.")
    lines.append("`vlmo plan`, given this config and a --topology, finds the flags that fit.")
    return "\n".join(lines)
