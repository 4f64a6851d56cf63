from contextlib import closing

import grain
import numpy as np
import pytest

from vlmo_jax.pipeline import worker_memory
from vlmo_jax.pipeline.batches import stream
from vlmo_jax.pipeline.worker_memory import plan_workers

GB = 10**9


@pytest.fixture
def machine(monkeypatch):
    def has(memory, shared):
        monkeypatch.setattr(worker_memory, "machine_memory", lambda: memory)
        monkeypatch.setattr(worker_memory, "_free_shared_memory", lambda: shared)

    return has


def test_workers_are_held_to_the_memory_that_there_is(machine, monkeypatch, capsys):
    batch = 1_360_000_000  # vlmo_retrieval:base
    machine(2000 * GB, 1000 * GB)
    assert plan_workers(32, batch) == (32, True) and not capsys.readouterr().err
    machine(256 * GB, 256 * GB)
    assert plan_workers(32, batch) == (11, True)
    assert "11 data workers and not 32" in capsys.readouterr().err
    machine(2000 * GB, 64 * 2**20)
    assert plan_workers(32, batch) == (32, False) and "--shm-size" in capsys.readouterr().err

    machine(256 * GB, 256 * GB)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "8")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "0")
    assert plan_workers(32, batch // 8) == (11, True)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [0, GB])
def test_batches_avoid_a_shared_memory_that_is_too_small(machine, shared):
    machine(8 * GB, shared)
    dataset = grain.MapDataset.source([{"pixels": np.full(1000, n)} for n in range(6)])
    with closing(stream(dataset, 2, dict)) as batches:
        arrays = [batch["pixels"] for batch in batches]
    np.testing.assert_equal(arrays, [np.full(1000, n) for n in range(6)])
    kinds = {type(array).__name__ for array in arrays}
    assert kinds == {"SharedMemoryArray" if shared else "ndarray"}
