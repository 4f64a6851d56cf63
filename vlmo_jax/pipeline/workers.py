"""How Grain's worker processes start and end."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import spawn
from typing import Any

WORKER = "grain-process-prefetch"  # starts the name of each


@contextmanager
def without_the_script() -> Iterator[None]:
    """Workers that start in this block do not run the user's script, so it needs no guard.

    Python runs the script in a spawned process, to unpickle what it defines. Grain sends that by
    value, as it does from a notebook. Python has no option for this, so its function is wrapped.
    """
    pythons = spawn.get_preparation_data

    def preparation(name: str) -> dict[str, Any]:
        data = pythons(name)
        if name.startswith(WORKER):
            return {key: value for key, value in data.items() if not key.startswith("init_main")}
        return data

    spawn.get_preparation_data = preparation
    try:
        yield
    finally:
        spawn.get_preparation_data = pythons


def follow_the_trainer(index: int, count: int) -> None:
    """A scheduler signals every process, but the trainer needs batches until it has saved."""

    def end_with_the_trainer() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with_the_trainer, daemon=True).start()
