"""Real processes on loopback, each with simulated CPU devices."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.helpers import ROOT

CONFIG = Path(__file__).with_name("config.py")
PATIENCE = 600  # seconds


class Job:
    def __init__(self, *command, hosts=1, devices=1, environment=None, prefix=()):
        """`environment(host, port)` stands in for a launcher. Without it the hosts get flags."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.logs = [tempfile.TemporaryFile("a+") for _ in range(hosts)]  # noqa: SIM115
        self.processes = []
        for host, log in enumerate(self.logs):
            variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
            flags = [f"--coordinator_address=127.0.0.1:{port}", f"--num_processes={hosts}"]
            flags = [*flags, f"--process_id={host}"] if hosts > 1 and not environment else []
            self.processes.append(
                subprocess.Popen(
                    [*prefix, sys.executable, *map(str, command), *flags],
                    cwd=ROOT,
                    env=os.environ | variables | (environment(host, port) if environment else {}),
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def output(self, host=0):
        self.logs[host].seek(0)
        return self.logs[host].read()

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and self.processes[0].poll() is None, self.output()
            time.sleep(0.002)

    def ends_with(self, code=0):
        with self:
            for host, process in enumerate(self.processes):
                assert process.wait(PATIENCE) == code, self.output(host)
                assert "Traceback" not in self.output(host), self.output(host)
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
            process.wait()


def training(workdir, data_dir, **settings):
    options = {k: settings.pop(k) for k in ("hosts", "devices", "prefix") if k in settings}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    where = f"--workdir={workdir}", f"--data_dir={data_dir}"
    return Job("train.py", f"--config={CONFIG}", *where, *flags, **options)


def last_step(workdir):
    """With log_every=1."""
    metrics = workdir / "metrics.jsonl"
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0
