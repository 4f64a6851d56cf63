"""What Slurm, Open MPI and Cloud TPU tell a process about its place in a job."""

import importlib.util
import os
import re
from pathlib import Path
from typing import NamedTuple

from vlmo_jax.console import log


class NodeTasks(NamedTuple):
    """The job's processes on this machine: how many there are, and which one this is."""

    total: int
    rank: int


def node_tasks() -> NodeTasks | None:
    """None without a launcher that says."""
    environment = os.environ
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        total = int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
        return NodeTasks(total, int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]))
    if "SLURM_STEP_TASKS_PER_NODE" in environment:
        # "2(x3),1" means three nodes with two tasks each, and then a node with one.
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
        total = by_node[int(environment["SLURM_NODEID"])]
        return NodeTasks(total, int(environment["SLURM_LOCALID"]))
    return None


def own_gpus() -> list[int] | None:
    """This process's share of the GPUs that it sees, or None to leave the choice to JAX.

    JAX would take the one GPU numbered by the process's rank on its node. One task a node would
    then leave seven of eight idle, and a task that sees only its own GPU would find none.
    """
    tasks, visible = node_tasks(), _visible_gpus()
    if not tasks or not visible or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    asked = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # "2" or "h100:2"
    sees_only_its_own = visible < tasks.total or asked == str(visible)
    if sees_only_its_own:
        return list(range(visible))
    share, idle = divmod(visible, tasks.total)
    if idle and tasks.rank == 0:
        log.warning(
            f"{tasks.total} tasks cannot share this node's {visible} GPUs evenly, so "
            f"{idle} stay idle. Start one task for each node, or one for each GPU."
        )
    return list(range(tasks.rank * share, (tasks.rank + 1) * share))


def _visible_gpus() -> int:
    """Counted without JAX, which has to be told its devices before it looks at any."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return len([name for name in listed.split(",") if name.strip()])
    # Where a control group holds a job to some of the GPUs, the others' files cannot be read.
    return sum(os.access(file, os.R_OK) for file in Path("/dev").glob("nvidia[0-9]*"))


def on_a_tpu_pod() -> bool:
    """Or on a TPU VM that only its metadata server, which JAX asks, can tell from one."""
    chips = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev").glob("vfio/[0-9]*")]
    if not chips or not importlib.util.find_spec("libtpu"):
        return False
    listed = os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES")
    if listed:  # as on GKE, Colab and Kaggle
        return "," in listed or "MEGASCALE_COORDINATOR_ADDRESS" in os.environ
    return "TPU_SKIP_MDS_QUERY" not in os.environ
