import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import logged
from tests.pods.jobs import last_step, training
from vlmo_jax.checkpoints.runs import BEST, read_run, saved_step

pytestmark = pytest.mark.slow

RUN = {"steps": 300, "checkpoint_every": 6, "eval_every": 50, "batch_size": 8}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, data_dir):
    training(workdir := tmp_path_factory.mktemp("unbroken"), data_dir, **RUN).ends_with(0)
    return workdir


def assert_resumes_bitwise(workdir, data_dir, unbroken, run=RUN):
    training(workdir, data_dir, **run).ends_with(0)
    assert logged(workdir) == logged(unbroken)
    assert saved_step(workdir, BEST) == saved_step(unbroken, BEST)
    for best in (False, True):
        np.testing.assert_equal(read_run(workdir, best).weights, read_run(unbroken, best).weights)


def test_a_run_killed_twenty_times_ends_bitwise_the_same(unbroken, data_dir, tmp_path):
    def half_saved():
        return set(tmp_path.glob("checkpoints/*tmp*"))

    rng, during_saves = np.random.default_rng(0), 0
    for _ in range(20):
        target = last_step(tmp_path) + rng.integers(1, 11)
        with training(tmp_path, data_dir, **RUN) as job:
            job.until(lambda target=target: last_step(tmp_path) >= target)
            time.sleep(rng.uniform(0, 0.1))
        during_saves += bool(half_saved())
    print(f"{during_saves} of 20 kills came during a save")
    assert during_saves >= 2 and 0 < saved_step(tmp_path) < RUN["steps"]
    assert_resumes_bitwise(tmp_path, data_dir, unbroken)


def workers_of(job):
    tasks = Path(f"/proc/{job.processes[0].pid}/task").glob("*/children")
    children = [pid for task in tasks for pid in task.read_text().split()]
    return [int(p) for p in children if "spawn_main" in Path(f"/proc/{p}/cmdline").read_text()]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the workers in /proc")
def test_workers_that_die_or_are_signalled_or_orphaned(unbroken, data_dir, tmp_path):
    with training(tmp_path, data_dir, **RUN, workers=1) as job:
        job.until(lambda: last_step(tmp_path) >= 20)
        os.kill(workers_of(job)[0], signal.SIGKILL)
        assert "A data worker died" in job.ends_with(1).output()

    with training(tmp_path, data_dir, **RUN, workers=1) as job:
        job.until(lambda: last_step(tmp_path) >= 80)
        os.killpg(job.processes[0].pid, signal.SIGTERM)  # as a scheduler does
        job.ends_with(130)
    assert saved_step(tmp_path) == last_step(tmp_path)

    with training(tmp_path, data_dir, **RUN, workers=1) as job:
        job.until(lambda: last_step(tmp_path) >= 120)
        (worker,) = workers_of(job)
        job.processes[0].kill()
        for _ in range(300):
            time.sleep(0.1 * running(worker))
        assert not running(worker)
    assert_resumes_bitwise(tmp_path, data_dir, unbroken)


def test_a_full_disk(data_dir, tmp_path):
    """The disk is a tmpfs too small for the checkpoints that stay, in a mount namespace."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs `unshare --mount`")
    run, unbroken = RUN | {"steps": 36}, tmp_path / "unbroken"
    training(unbroken, data_dir, **run).ends_with(0)
    (disk := tmp_path / "disk").mkdir()
    checkpoint = int(subprocess.check_output(["du", "-sk", unbroken / "checkpoints/36"]).split()[0])
    script = (
        f'mount -t tmpfs -o size={int(3.5 * checkpoint)}k tmpfs {disk} && "$@"; code=$?; '
        f"cp -r {disk} {tmp_path}/roomy; exit $code"
    )
    job = training(disk, data_dir, **run, prefix=[*unshare, "sh", "-c", script, "sh"])
    assert "No space left" in job.ends_with(1).output()
    assert saved_step(tmp_path / "roomy")
    assert_resumes_bitwise(tmp_path / "roomy", data_dir, unbroken, run)
