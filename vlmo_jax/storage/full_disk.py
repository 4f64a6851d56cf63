"""One message for a full disk, whichever library met it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from vlmo_jax.errors import UserError

# safetensors, ArrayRecord and TensorStore pass on only the system's words. SQLite has its own.
SIGNS = (
    *(os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    "database or disk is full",
)


@contextmanager
def explain_full_disk(place: object, outcome: str) -> Iterator[None]:
    """Turns running out of room in this block into a UserError, and lets other errors pass.

    `outcome` is a sentence that says what became of the user's data.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if sign := full_disk_sign(error):
            raise UserError(
                f"There is no room to write {place} ({sign}). {outcome} "
                "Make room on the disk, and run the same command again."
            ) from error
        raise


def full_disk_sign(error: BaseException | None) -> str:
    """The words by which an error, or one that led to it, tells of a full disk. Else empty."""
    while error:
        for sign in SIGNS:
            if sign in str(error):
                return sign
        error = error.__cause__ or error.__context__
    return ""
