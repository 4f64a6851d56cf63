import json
import shutil
import signal

import numpy as np
import pytest

from tests.helpers import logged
from tests.pods.jobs import Job, last_step, training
from vlmo_jax.checkpoints.runs import read_run, saved_step
from vlmo_jax.storage.workdir_lock import lock_workdir

pytestmark = pytest.mark.slow

RUN = {"steps": 60, "eval_every": 20, "checkpoint_every": 20, "learning_rate": 1e-4}
POD = {"hosts": 2, "devices": 2, "sharding": "full"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, data_dir):
    training(workdir := tmp_path_factory.mktemp("unbroken"), data_dir, **RUN).ends_with(0)
    return workdir


def assert_same_losses(workdir, unbroken):
    """A repeated or skipped example would move a step's loss by far more."""
    ours, theirs = ([(x["step"], x["loss"]) for x in logged(w)] for w in (workdir, unbroken))
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def test_a_signal_to_one_host_stops_both_and_one_device_goes_on(unbroken, data_dir, tmp_path):
    with training(tmp_path, data_dir, **RUN, **POD) as job:
        job.until(lambda: last_step(tmp_path) >= 23)
        job.processes[1].send_signal(signal.SIGTERM)
        job.ends_with(130)
    assert 23 <= saved_step(tmp_path) == last_step(tmp_path) < 60
    assert "Saving step" in job.output(0) and "step" not in job.output(1)
    training(tmp_path, data_dir, **RUN).ends_with(0)
    assert_same_losses(tmp_path, unbroken)


def test_two_hosts_go_on_from_one_device_and_count_each_example_once(unbroken, data_dir, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/60")
    training(workdir, data_dir, **RUN, **POD).ends_with(0)
    assert_same_losses(workdir, unbroken)
    assert logged(workdir)[-1] == pytest.approx(logged(unbroken)[-1], abs=1e-4)

    # The sharded weights open on one device, with no optimizer state.
    shutil.rmtree(workdir / "checkpoints/60/optimizer")
    weights = read_run(workdir).weights
    for path, expected in read_run(unbroken).weights.items():
        np.testing.assert_allclose(weights[path], expected, atol=1e-4)


def slurm(host, port):
    names = "JOB_ID", "STEP_NODELIST", "NTASKS", "STEP_NUM_TASKS", "PROCID", "LOCALID"
    names += "STEP_TASKS_PER_NODE", "NODEID"
    values = 1, "localhost", 2, 2, host, host, 2, 0
    own = {f"SLURM_{name}": str(value) for name, value in zip(names, values, strict=True)}
    return own | on_loopback(port)


def open_mpi(host, port):
    own = {f"OMPI_COMM_WORLD_{name}": str(host) for name in ("RANK", "LOCAL_RANK")}
    own |= {f"OMPI_COMM_WORLD_{name}": "2" for name in ("SIZE", "LOCAL_SIZE")}
    own |= {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1"}
    return own | on_loopback(port)


def on_loopback(port):
    return {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}


@pytest.mark.parametrize("launcher", [slurm, open_mpi])
def test_hosts_find_each_other_and_score_as_one_does(launcher, unbroken, data_dir, tmp_path, vlmo):
    """Batches of 10 leave the second host nothing but padding in the last one."""
    flags = f"--checkpoint={unbroken}", "--dataset=toy", f"--data_dir={data_dir}", "--rerank=2"
    assert vlmo("eval", *flags, f"--output={tmp_path}/one.json")[0] == 0
    flags += "--batch_size=10", f"--output={tmp_path}/two.json"
    job = Job("eval.py", *flags, hosts=2, environment=launcher).ends_with(0)
    assert "text to image" in job.output(0) and "text to image" not in job.output(1)
    one, two = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one", "two"))
    assert one == two and two["visuals"] == 24


def test_a_refusal_on_one_host_reaches_the_other(data_dir, tmp_path):
    with lock_workdir(tmp_path):
        job = training(tmp_path, data_dir, **RUN, **POD).ends_with(1)
    assert all("Another trainer is running" in job.output(host) for host in (0, 1))


def test_a_killed_host_ends_the_other_and_both_resume(unbroken, data_dir, tmp_path):
    with training(tmp_path, data_dir, **RUN, **POD) as job:
        job.until(lambda: (tmp_path / "checkpoints/20").exists())
        job.processes[1].kill()
        assert job.processes[0].wait(300)
    training(tmp_path, data_dir, **RUN, **POD).ends_with(0)
    assert_same_losses(tmp_path, unbroken)


COUNTING = """
import sys
from vlmo_jax.commands import main
from vlmo_jax.pipeline.datasets import Split

fetch, read = Split.__getitem__, []
Split.__getitem__ = lambda split, number: read.append(number) or fetch(split, number)
code = main()
print(f"read {len(read)} records")
sys.exit(code)
"""


def test_each_host_reads_half_of_a_split_to_score_it(trained, data_dir):
    flags = f"--checkpoint={trained}", "--dataset=toy", f"--data_dir={data_dir}", "--batch_size=8"
    job = Job("-c", COUNTING, "eval", *flags, hosts=2).ends_with(0)
    assert all("read 12 records" in job.output(host) for host in (0, 1))


def test_hosts_gather_values_of_any_size():
    program = """
import sys, jax
from vlmo_jax.distributed import hosts
address, count, number = (flag.partition("=")[2] for flag in sys.argv[1:])
hosts.join(address, int(count), int(number))
values = [{"a": "\\N{DOG} "}, ["long " * 500_000, None]]
assert hosts.gather(values[jax.process_index()]) == values
"""
    Job("-c", program, hosts=2).ends_with(0)


def test_each_host_embeds_its_own_texts_with_a_loaded_model(trained):
    program = f"""
import sys, jax, vlmo_jax
from vlmo_jax.distributed import hosts
address, count, number = (flag.partition("=")[2] for flag in sys.argv[1:])
hosts.join(address, int(count), int(number))
leader = jax.process_index() == 0
first, second = vlmo_jax.load({str(trained)!r}).embed_texts(["a", "red circle" if leader else "A"])
assert (first == second).all() != leader
"""
    Job("-c", program, hosts=2).ends_with(0)
