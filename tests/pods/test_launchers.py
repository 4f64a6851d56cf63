import os

import jax
import pytest

from vlmo_jax.distributed import hosts

EIGHT = "0,1,2,3,4,5,6,7"


def slurm(tasks, rank, visible, node=0, **more):
    names = {"STEP_NUM_TASKS": 16, "STEP_TASKS_PER_NODE": tasks, "NODEID": node, "LOCALID": rank}
    variables = {f"SLURM_{name}": value for name, value in (names | more).items()}
    return variables | {"CUDA_VISIBLE_DEVICES": visible}


def open_mpi(tasks, rank):
    names = {"SIZE": 16, "RANK": rank, "LOCAL_SIZE": tasks, "LOCAL_RANK": rank}
    variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in names.items()}
    return variables | {"CUDA_VISIBLE_DEVICES": EIGHT}


CASES = {
    "one task a node": (slurm("1(x16)", 0, EIGHT, node=3), list(range(8))),
    "one task a GPU": (slurm("8(x2)", 5, EIGHT, node=1), [5]),
    "two tasks a node": (slurm("2(x8)", 1, EIGHT), [4, 5, 6, 7]),
    "uneven nodes": (slurm("4(x3),2,1(x2)", 1, EIGHT, node=3), [4, 5, 6, 7]),
    "--gpus-per-task=1": (slurm("8(x2)", 5, "5", GPUS_PER_TASK=1), [0]),
    "--gpus-per-task=h100:4": (slurm("2(x8)", 1, "4,5,6,7", GPUS_PER_TASK="h100:4"), [0, 1, 2, 3]),
    "--gpus-per-task=1 --gpu-bind=none": (slurm("8(x2)", 5, EIGHT, GPUS_PER_TASK=1), [5]),
    "--gpu-bind=single:1": (slurm("8(x2)", 5, "GPU-8f6a"), [0]),
    "three tasks on eight GPUs": (slurm("3(x4),4", 0, EIGHT), [0, 1]),
    "mpirun, one task a node": (open_mpi(1, 0), list(range(8))),
    "mpirun, one task a GPU": (open_mpi(8, 6), [6]),
    "the user's own choice": (open_mpi(1, 0) | {"JAX_LOCAL_DEVICE_IDS": "2"}, None),
    "no GPUs": (slurm("2(x8)", 1, ""), None),
}


@pytest.mark.parametrize("case", CASES)
def test_a_task_takes_its_share_of_the_gpus(case, monkeypatch, capsys):
    variables, expected = CASES[case]
    given = {}
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: given.update(options))
    hosts.join()
    assert given["local_device_ids"] == expected
    assert ("2 stay idle" in capsys.readouterr().err) == (case == "three tasks on eight GPUs")
