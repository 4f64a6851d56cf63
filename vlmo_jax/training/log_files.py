"""metrics.jsonl and TensorBoard's events."""

import json
import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from vlmo_jax.storage import paths

METRICS, BOARD = "metrics.jsonl", "tensorboard"
UPLOAD_SECONDS = 60


class LogFiles:
    """A bucket cannot be appended to, so its logs are written on the disk and uploaded whole."""

    def __init__(self, workdir: Path, start: int) -> None:
        self._workdir = self._folder = workdir
        if paths.is_remote(workdir):
            self._scratch = tempfile.TemporaryDirectory()
            self._folder = Path(self._scratch.name)
            if (workdir / METRICS).exists():
                paths.copy(workdir / METRICS, self._folder / METRICS)
        self._lines = (self._folder / METRICS).open("a+b")
        self._lines.truncate(_length_up_to(self._folder / METRICS, start))
        (self._folder / BOARD).mkdir(exist_ok=True)
        # SummaryWriter's thread would die on a full disk, and leave the trainer waiting for it.
        self._events = EventsWriter(str(self._folder / BOARD / "events"))
        restart = SessionLog(status=SessionLog.START)  # hides the steps that will come again
        self._events.write_event(Event(wall_time=time.time(), step=start + 1, session_log=restart))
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
            for file in (self._folder / METRICS, *(self._folder / BOARD).iterdir()):
                paths.copy(file, self._workdir / file.relative_to(self._folder).as_posix())
        except Exception as error:  # gcsfs has its own kinds; none is worth a checkpoint
            warnings.warn(f"The logs were not uploaded this time: {error}", stacklevel=2)

    def close(self) -> None:
        with self._lines:
            self._events.close()
        self.upload()


def _length_up_to(path: Path, step: int) -> int:
    """Lines after a checkpoint, and one cut short by a crash, will be written again."""
    lines = path.read_bytes().splitlines(keepends=True)
    whole = (line for line in lines if line.endswith(b"}\n"))
    return sum(len(line) for line in whole if json.loads(line)["step"] <= step)
