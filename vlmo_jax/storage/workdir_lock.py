"""Keeps a second trainer out of a live workdir. A killed trainer's lock ends by itself."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import filesystem, is_remote

LOCK = ".lock"
RENEW_SECONDS = 15.0


def lock_workdir(workdir: Path) -> AbstractContextManager[None]:
    return _leased(workdir) if is_remote(workdir) else _locked(workdir)


def _taken(workdir: Path) -> UserError:
    return UserError(f"Another trainer is running in {workdir}. Stop it, or change --workdir.")


@contextmanager
def _locked(workdir: Path) -> Iterator[None]:
    new = not workdir.exists()
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise _taken(workdir) from None
    with lock:
        try:
            yield
        finally:
            if all(file.name == LOCK for file in workdir.iterdir()):  # a mistake leaves nothing
                (workdir / LOCK).unlink()
                if new:
                    workdir.rmdir()


@contextmanager
def _leased(workdir: Path) -> Iterator[None]:
    """A bucket has no locks. A live trainer keeps changing a file, which needs no shared clock."""
    lease, done = workdir / LOCK, threading.Event()

    def read() -> str:
        filesystem(lease).invalidate_cache()
        return lease.read_text() if lease.exists() else ""

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(Exception):  # a lost renewal is no reason to stop training
                lease.write_text(uuid.uuid4().hex)

    if seen := read():
        time.sleep(3 * RENEW_SECONDS)
        if read() not in (seen, ""):
            raise _taken(workdir)
    lease.write_text(ours := uuid.uuid4().hex)
    time.sleep(RENEW_SECONDS / 10)  # of two that start at once, the later writer stays
    if read() != ours:
        raise _taken(workdir)
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        lease.unlink(missing_ok=True)
