"""The progress bar, metrics.jsonl and TensorBoard."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType

import jax
import numpy as np
from clu.metrics import Average
from jaxtyping import Array
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

Window = dict[str, tuple[float, int]]  # each metric's total and count since the last log line


class Logger:
    """Metrics stay on the devices until a line is due, so the host never waits for a step."""

    def __init__(self, workdir: Path, start: int, steps: int, batch: int, window: Window) -> None:
        path = workdir / "metrics.jsonl"
        self._file = path.open("a+b")
        self._file.truncate(_length_up_to(path, start))
        self._board = SummaryWriter(str(workdir / "tensorboard"), purge_step=start + 1)
        self._bar = tqdm(initial=start, total=steps, unit="step", disable=None, dynamic_ncols=True)
        self._averages = {name: Average(*np.array(pair)) for name, pair in window.items()}
        self._pending: list[Mapping[str, Array]] = []
        self._steps, self._batch = steps, batch
        self._timed_steps, self._since = 0, time.perf_counter()

    def add(self, metrics: Mapping[str, Array]) -> None:
        self._pending.append(metrics)
        self._timed_steps += 1
        self._bar.update()

    def window(self) -> Window:
        """Waits for the pending steps. A checkpoint keeps this, so a resumed log is the same."""
        for metrics in jax.device_get(self._pending):
            for name, value in metrics.items():
                one, so_far = Average(np.float64(value), np.float64(1)), self._averages.get(name)
                self._averages[name] = so_far.merge(one) if so_far else one
        self._pending.clear()
        return {name: (float(a.total), int(a.count)) for name, a in self._averages.items()}

    def close_window(self) -> dict[str, float]:
        """The means since the last call, and the speed."""
        self.window()
        means = {name: float(each.compute()) for name, each in self._averages.items()}
        self._averages.clear()
        speed = self._timed_steps * self._batch / (time.perf_counter() - self._since)
        return {"loss": means.pop("loss"), **means, "samples_per_second": round(speed, 2)}

    def restart_clock(self) -> None:
        self._timed_steps, self._since = 0, time.perf_counter()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._file.write(json.dumps({"step": step, **values}).encode() + b"\n")
        self._file.flush()
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        speed = values["samples_per_second"]
        status = f"loss {values['loss']:.3f}, {speed:.1f} samples/s"
        self._bar.set_postfix_str(status)
        if self._bar.disable:  # no terminal, as in a batch job
            left = tqdm.format_interval((self._steps - step) * self._batch / max(speed, 0.01))
            say(f"step {step}/{self._steps}: {status}, {left} left")
        self.restart_clock()

    def __enter__(self) -> "Logger":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        for resource in (self._bar, self._board, self._file):
            resource.close()


def say(message: str) -> None:
    """Prints above the progress bar."""
    with tqdm.external_write_mode():
        print(message, flush=True)


def _length_up_to(path: Path, step: int) -> int:
    """Lines after a checkpoint, and one cut short by a crash, will be written again."""
    lines = path.read_bytes().splitlines(keepends=True)
    whole = (line for line in lines if line.endswith(b"}\n"))
    return sum(len(line) for line in whole if json.loads(line)["step"] <= step)
