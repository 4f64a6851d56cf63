"""Work on all cores. Threads are enough, since decoders run without the interpreter's lock."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MAX_THREADS = 32  # each may hold a whole decoded photo

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """Those that this process may use: a scheduler often gives it a part of the machine."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def read_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 2 * MAX_THREADS
) -> Iterator[Result]:
    """`map(work, items)`, with up to `ahead` results made on other threads before their turn."""
    pool = ThreadPoolExecutor(min(cores(), MAX_THREADS))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
