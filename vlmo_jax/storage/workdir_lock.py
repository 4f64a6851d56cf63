"""Keeps a second trainer out of a live workdir. A killed trainer's lock ends by itself."""

import errno
import fcntl
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import filesystem, is_remote, write_whole

LOCK = ".lock"
RENEW_SECONDS = 15.0
NO_FLOCK = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP


@contextmanager
def lock_workdir(workdir: Path) -> Iterator[None]:
    taken = UserError(f"Another trainer is running in {workdir}. Stop it, or change --workdir.")
    if is_remote(workdir):
        with _leased(workdir / LOCK, taken):
            yield
        return
    new = not workdir.exists()
    workdir.mkdir(parents=True, exist_ok=True)
    with exclusive(workdir / LOCK, taken):
        try:
            yield
        finally:
            if all(file.name == LOCK for file in workdir.iterdir()):  # a mistake leaves nothing
                (workdir / LOCK).unlink(missing_ok=True)
                if new:
                    with suppress(OSError):  # NFS keeps a file for as long as it is open
                        workdir.rmdir()


@contextmanager
def exclusive(lock: Path, taken: UserError) -> Iterator[None]:
    """Holds a lock file on a disk, or raises `taken` if a live process holds it.

    Where a disk has no flock, it takes the lease that a bucket needs anyway. filelock's fallback
    is a marker that a job requeued on another machine cannot clear.
    """
    with lock.open("a") as file, nullcontext() if _flock(file, taken) else _leased(lock, taken):
        yield


def is_someone_elses(lock: Path) -> bool:
    """Whether a file of that name holds something that no lock or lease of ours does."""
    return lock.exists() and not re.fullmatch(rb"([0-9a-f]{32})?", lock.read_bytes())


def _flock(file: IO[str], taken: UserError) -> bool:
    """False on a disk that has no such locks, as some clusters' do not."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise taken from None
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return False
    if not os.fstat(file.fileno()).st_nlink:  # its holder has just removed it, so it guards nothing
        raise taken
    return True


@contextmanager
def _leased(lease: Path, taken: UserError) -> Iterator[None]:
    """Where there are no locks, the holder keeps changing a file, which needs no shared clock."""
    done = threading.Event()

    def read() -> str:
        filesystem(lease).invalidate_cache()
        return lease.read_text() if lease.exists() else ""

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(Exception):  # a lost renewal is no reason to stop training
                write_whole(lease, uuid.uuid4().hex)

    if seen := read():
        log.warning(f"waiting {3 * RENEW_SECONDS:.0f} seconds to see if {lease} is still held.")
        time.sleep(3 * RENEW_SECONDS)
        if read() not in (seen, ""):
            raise taken
    write_whole(lease, ours := uuid.uuid4().hex)
    time.sleep(RENEW_SECONDS / 10)  # of two that start at once, the later writer stays
    if read() != ours:
        raise taken
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        lease.unlink(missing_ok=True)
