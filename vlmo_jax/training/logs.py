"""Averages a run's metrics, times it, and shows its progress. Only the leading host writes."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from clu.metrics import Average
from jaxtyping import Array
from tqdm.auto import tqdm

from vlmo_jax.console import log
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.training.divergence import check_finite
from vlmo_jax.training.log_files import LogFiles

T = TypeVar("T")
Window = dict[str, tuple[float, int]]  # each metric's total and count since the last log line
LONGEST_SILENCE = 60  # seconds, where no terminal shows a bar


class Logger:
    """A step's metrics are read while the next one runs, so the devices never wait for the host."""

    def __init__(self, workdir: Path, start: int, steps: int, batch: int, window: Window) -> None:
        self._files = LogFiles(workdir, start) if is_leader() else None
        speaks = is_leader() and log.isEnabledFor(logging.INFO)
        hidden = None if speaks else True  # None: where there is no terminal
        self._bar = tqdm(
            initial=start, total=steps, unit="step", disable=hidden, dynamic_ncols=True
        )
        self._averages = {name: Average(*np.array(pair)) for name, pair in window.items()}
        self._pending: tuple[int, Mapping[str, Array]] | None = None
        self._steps, self._batch = steps, batch
        self._highest_utilisation = 1.0
        self._spoke_at = time.perf_counter()
        self.restart_clock()

    def restart_clock(self) -> None:
        """Waits for the last step, so that the steps that are counted are the ones timed."""
        self._read_pending()
        self._timed_steps, self._since = 0, time.perf_counter()
        self._waited = self._least_seconds = 0.0

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, step: int, metrics: Mapping[str, Array], least_seconds: float) -> None:
        """`least_seconds` is what the step's matrix products take at the devices' peak rate."""
        self._read_pending()
        self._pending = step, metrics
        self._timed_steps += 1
        self._least_seconds += least_seconds
        self._bar.update()
        if self._bar.disable and time.perf_counter() - self._spoke_at > LONGEST_SILENCE:
            self._say(f"step {step}/{self._steps} is under way")

    def _say(self, line: str) -> None:
        log.info(line)
        self._spoke_at = time.perf_counter()

    def _read_pending(self) -> None:
        if not self._pending:
            return
        step, metrics = jax.device_get(self._pending)
        self._pending = None
        check_finite(step, metrics)
        # No clu Collection, whose metrics are fixed: a step has only the terms that its data feeds.
        for name, value in metrics.items():
            average = Average(total=np.float64(value), count=np.float64(1))
            if name in self._averages:
                average = self._averages[name].merge(average)
            self._averages[name] = average

    def window(self) -> Window:
        """Waits for the last step. A checkpoint keeps this, so a resumed log is the same."""
        self._read_pending()
        return {name: (float(a.total), int(a.count)) for name, a in self._averages.items()}

    def close_window(self) -> dict[str, float]:
        """The means since the last call, and the speed."""
        self._read_pending()
        means = {name: float(each.compute()) for name, each in self._averages.items()}
        self._averages.clear()
        seconds = time.perf_counter() - self._since
        utilisation = self._least_seconds / seconds
        # A peak that was measured on a busy machine is too low. It is at least any rate since seen.
        self._highest_utilisation = max(self._highest_utilisation, utilisation)
        return {
            "loss": means.pop("loss"),
            **means,
            "samples_per_second": round(self._timed_steps * self._batch / seconds, 2),
            "utilisation": round(utilisation / self._highest_utilisation, 4),
            "input_wait": round(self._waited / seconds, 4),
        }

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._files:
            self._files.write(step, values)
        if "loss" not in values:  # step 0 has only scores
            return
        speed = values["samples_per_second"]
        status = (
            f"loss {values['loss']:.3f}, {speed:.1f} samples/s, utilisation "
            f"{values['utilisation']:.0%}, input wait {values['input_wait']:.0%}"
        )
        self._bar.set_postfix_str(status)
        if self._bar.disable:  # no terminal, as in a batch job
            left = tqdm.format_interval((self._steps - step) * self._batch / max(speed, 0.01))
            self._say(f"step {step}/{self._steps}: {status}, {left} left")

    def flush(self) -> None:
        if self._files:
            self._files.upload()

    def close(self) -> None:
        self._bar.close()
        if self._files:
            self._files.close()
