"""metrics.jsonl and TensorBoard's events."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from vlmo_jax.checkpoints.layout import METRICS
from vlmo_jax.checkpoints.logged import parse_line, read_lines, read_logged
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.storage import paths
from vlmo_jax.storage.digests import digest

BOARD = "tensorboard"
UPLOAD_SECONDS = 60


class LogFiles:
    """A bucket cannot be appended to, so its logs are written on the disk and uploaded whole.

    After an upload has failed, a spare copy stays on this machine until another one succeeds.
    """

    def __init__(self, workdir: Path, start: int) -> None:
        self._workdir = self._folder = workdir
        if paths.is_remote(workdir):
            upload_spare_logs(workdir)
            self._scratch = tempfile.TemporaryDirectory()
            self._folder = Path(self._scratch.name)
            if (workdir / METRICS).exists():
                paths.copy(workdir / METRICS, self._folder / METRICS)
        _forget_after(self._folder / METRICS, start)
        self._lines = (self._folder / METRICS).open("ab")
        (self._folder / BOARD).mkdir(exist_ok=True)
        # SummaryWriter's thread would die on a full disk, and leave the trainer waiting for it.
        self._events = EventsWriter(str(self._folder / BOARD / "events"))
        first = start + 1 if start else 0
        restart = SessionLog(status=SessionLog.START)  # hides the steps that will come again
        self._events.write_event(Event(wall_time=time.time(), step=first, session_log=restart))
        self._uploaded = time.monotonic()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._lines.write(json.dumps({"step": step, **values}).encode() + b"\n")
        self._lines.flush()
        summary = Summary(value=[{"tag": k, "simple_value": v} for k, v in values.items()])
        self._events.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._events.flush()
        if time.monotonic() - self._uploaded > UPLOAD_SECONDS:
            self.upload()

    def upload(self) -> None:
        self._uploaded = time.monotonic()
        if self._folder == self._workdir:
            return
        try:
            _upload(self._folder, self._workdir, with_metrics=True)
        except Exception:  # gcsfs has its own kinds; none is worth a checkpoint
            self._keep_spare()
        else:
            shutil.rmtree(_spare_folder(self._workdir), ignore_errors=True)

    def _keep_spare(self) -> None:
        try:
            shutil.copytree(self._folder, _spare_folder(self._workdir), dirs_exist_ok=True)
        except OSError as error:  # a container's home folder is often read-only
            log.warning(f"the logs did not reach {self._workdir}, and no copy is kept: {error}")

    def close(self) -> None:
        with self._lines:
            self._events.close()
        self.upload()


def upload_spare_logs(workdir: Path) -> None:
    """Brings to a bucket the logs that a failed upload has left on this machine, if any."""
    spare = _spare_folder(workdir)
    if not spare.exists():
        return
    try:
        # Another machine may have taken the run further in the meantime.
        _upload(spare, workdir, with_metrics=_last_step(spare) > _last_step(workdir))
    except Exception as error:  # gcsfs has its own kinds
        raise UserError(
            f"Cannot upload the logs to {workdir}: {error}\nThey are kept in {spare}, and the "
            "same command on this machine uploads them."
        ) from error
    paths.remove(spare)


def _spare_folder(workdir: Path) -> Path:
    return paths.cache_root() / "logs" / digest(os.fsencode(workdir))


def _upload(folder: Path, workdir: Path, with_metrics: bool) -> None:
    metrics = [folder / METRICS] if with_metrics else []
    for file in (*metrics, *(folder / BOARD).iterdir()):
        paths.copy(file, workdir / file.relative_to(folder).as_posix())


def _last_step(folder: Path) -> float:
    return max((line["step"] for line in read_logged(folder / METRICS)), default=-1)


def read_history(workdir: Path, last: int) -> list[dict[str, float]]:
    """The lines of metrics.jsonl up to step `last`."""
    return [line for line in read_logged(workdir / METRICS) if line["step"] <= last]


def _forget_after(path: Path, start: int) -> None:
    """Drops what a run from step `start` will write again. A line that a user added stays."""

    def comes_again(line: str) -> bool:
        if logged := parse_line(line):
            return logged["step"] > start or start == 0
        cut_by_a_crash = line.startswith("{") and not line.endswith("\n")
        return cut_by_a_crash

    lines = read_lines(path)
    kept = [line.removesuffix("\n") + "\n" for line in lines if not comes_again(line)]
    if kept != lines:
        paths.write_whole(path, "".join(kept))
