"""The processes of one job: how they meet, share a batch, and agree. Alone, all this is trivial."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from vlmo_jax.console import log
from vlmo_jax.distributed.launchers import on_a_tpu_pod, own_gpus
from vlmo_jax.errors import UserError

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
EXIT_SECONDS = 30  # how long a host that has ended waits for the others, before it ends them
LEAST_GATHERED_BYTES = 2048

T = TypeVar("T")


def join(address: str = "", count: int = 0, number: int | None = None) -> None:
    """Joins the job that the arguments name, or that Slurm, Open MPI or Cloud TPU started."""
    environment = os.environ
    if not count and "OMPI_COMM_WORLD_SIZE" in environment:
        count = int(environment["OMPI_COMM_WORLD_SIZE"])
        number = int(environment["OMPI_COMM_WORLD_RANK"])
    # srun sets the step's size. A batch script has only the job's, and is one process.
    launched = int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or on_a_tpu_pod()
    if count == 1 or not (address or count or number is not None or launched):
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            address or None,
            count or None,
            number,
            local_device_ids=own_gpus(),
            coordinator_bind_address=address if address.rpartition(":")[0] in LOOPBACK else None,
            shutdown_timeout_seconds=EXIT_SECONDS,
        )
    except (ValueError, IndexError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other hosts: {error} Give --coordinator_address=HOST:PORT, "
            "--num_processes and --process_id, or --num_processes=1 to run alone."
        ) from error


def is_leader() -> bool:
    """The one host that prints and writes logs."""
    return jax.process_index() == 0


@contextmanager
def only_the_leader_speaks() -> Iterator[None]:
    """All hosts run the same code, and would each print the same messages."""

    def speaks(_: object) -> bool:
        return is_leader()

    log.addFilter(speaks)
    try:
        yield
    finally:
        log.removeFilter(speaks)


def rows_of_host(sharding: NamedSharding, batch_size: int) -> Int[np.ndarray, "rows"]:
    """The rows of a batch that lie on this host's devices. On a TPU they have gaps."""
    blocks = sharding.addressable_devices_indices_map((batch_size,)).values()
    return np.unique(np.concatenate([np.arange(batch_size)[block] for block in blocks]))


def share_of_host(items: Sequence[T]) -> Sequence[T]:
    """This host's part of some work, dealt out in turn."""
    return items[jax.process_index() :: jax.process_count()]


def to_devices(sharding: NamedSharding, rows: Any) -> Any:
    """The whole batch, given each host's `rows_of_host` of it."""
    return jax.make_array_from_process_local_data(sharding, rows)


def leaders_value(value: int) -> int:
    """Host 0's `value`, on every host."""
    return int(multihost_utils.broadcast_one_to_all(np.int32(value)))


def gather(value: Any) -> list[Any]:
    """Every host's `value`, in the order of the hosts. Between hosts it travels as JSON."""
    if jax.process_count() == 1:
        return [value]
    content = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(content))).max())
    size = max(LEAST_GATHERED_BYTES, 1 << longest.bit_length())  # each size is compiled
    contents = multihost_utils.process_allgather(np.frombuffer(content.ljust(size), np.uint8))
    return [json.loads(each.tobytes()) for each in contents]


def copy_to_host(tree: T) -> T:
    """Whole NumPy copies of arrays that may lie on many hosts. Every host must make this call."""
    if jax.process_count() > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return jax.tree.map(np.array, tree)


def wait_for_all() -> None:
    """A host that exits gives the others only EXIT_SECONDS, and the leader may need longer."""
    with together():
        pass


@contextmanager
def together() -> Iterator[None]:
    """Every host waits at the end of this block. If one fails in it, all raise its error."""
    try:
        yield
    except (UserError, OSError) as error:
        gather(str(error) or type(error).__name__)
        raise
    for host, message in enumerate(gather("")):
        if message:
            raise UserError(f"On host {host}: {message}")


class AnyHost:
    """Whether any host wishes something. All get the same answer from the same call.

    On many hosts it answers the call before, since this one's would make the devices wait.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._by_device = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        self._count = jax.jit(jnp.sum, out_shardings=NamedSharding(mesh, PartitionSpec()))
        self._wishing: Array | int = 0

    def __call__(self, wish: bool) -> bool:
        if jax.process_count() == 1:
            return wish
        wishes = to_devices(self._by_device, np.full(jax.local_device_count(), wish, np.int32))
        earlier, self._wishing = self._wishing, self._count(wishes)
        return bool(earlier)
