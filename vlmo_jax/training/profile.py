"""A profiler trace of a few steps, for TensorBoard or Perfetto."""

import re
from pathlib import Path
from typing import Any

import jax
from clu import profiler

from vlmo_jax.console import log
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.errors import UserError
from vlmo_jax.training.log_files import BOARD


class Profile:
    """Starts and stops the trace as the loop passes the chosen steps, on the first host."""

    def __init__(self, window: str, workdir: Path) -> None:
        """`window` is "FIRST:LAST", or empty for no trace."""
        match = re.fullmatch(r"(\d+):(\d+)", window)
        self._steps = range(int(match[1]), int(match[2]) + 1) if match else range(0)
        if window and not self._steps:
            raise UserError(
                f"--profile takes a first and a last step, as in 10:15, not {window!r}."
            )
        self._folder, self._tracing = workdir / BOARD, False

    def before(self, step: int, state: Any) -> None:
        if is_leader() and (step in self._steps) != self._tracing:
            jax.block_until_ready(state)
            if self._tracing:
                self.close()
            else:
                profiler.start(str(self._folder))
                self._tracing = True

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            profiler.stop()
            log.info(f"The profile is in {self._folder}.")
