"""How many data workers fit in memory, and whether their batches fit in shared memory."""

import os
import shutil
from typing import NamedTuple

from vlmo_jax.console import log
from vlmo_jax.distributed.launchers import node_tasks
from vlmo_jax.distributed.memory import machine_memory

# With a buffer of one, Grain holds a queued batch and one in hand on each side of the queue.
BATCHES_PER_WORKER = 4
BATCHES_IN_TRAINER = 8  # that wait for the devices, or are being moved to them
SHARED_MEMORY = "/dev/shm"


class WorkerPlan(NamedTuple):
    """How many processes make batches, and whether they use shared memory or pipes to send them."""

    workers: int
    shared_memory: bool


def plan_workers(wanted: int, batch_bytes: int) -> WorkerPlan:
    """Waiting batches get a quarter of the machine's memory, and half of its free shared memory.

    A worker that writes to a full /dev/shm is killed, and Docker gives that only 64 MB by default.
    """
    tasks = node_tasks()
    trainers = tasks.total if tasks else 1
    fitting = machine_memory() // 4 // trainers // (BATCHES_PER_WORKER * batch_bytes)
    workers = min(wanted, max(fitting, 1))
    if workers < wanted:
        log.warning(
            f"Using {workers} data workers and not {wanted}: each holds {BATCHES_PER_WORKER} "
            f"batches of {batch_bytes / 1e6:,.0f} MB, and more would crowd this machine's memory."
        )
    needed = 2 * trainers * (workers * BATCHES_PER_WORKER + BATCHES_IN_TRAINER) * batch_bytes
    free = _free_shared_memory()
    if free < needed:
        log.warning(
            f"{SHARED_MEMORY} has {free / 1e6:,.0f} MB free, so batches go through pipes, which is "
            f"slower. Give it {needed / 1e6:,.0f} MB, in Docker with --shm-size."
        )
    return WorkerPlan(workers, shared_memory=free >= needed)


def _free_shared_memory() -> int:
    """macOS has no such folder, and no separate limit."""
    return (
        shutil.disk_usage(SHARED_MEMORY).free if os.path.isdir(SHARED_MEMORY) else machine_memory()
    )
