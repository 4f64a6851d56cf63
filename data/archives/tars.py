"""The members of a tar, once it is certain that none is missing.

tarfile stops without a word at a bad header, at a cut, and at the zeros that stand for the parts
of a download that never came. So we check what it stopped at.
"""

import tarfile
from pathlib import Path
from typing import IO, NamedTuple

from vlmo_jax.errors import UserError

END = 2 * tarfile.BLOCKSIZE  # the zeros that end a tar. Most programs then pad it to a record.
LARGE_RECORD = 2**16  # the least that `tar --blocking-factor` is commonly given


class Part(NamedTuple):
    """One of the tars in a file, which `cat` may have joined."""

    start: int
    stop: int  # of its members
    zeros: int  # that follow them

    @property
    def is_padded(self) -> bool:
        """Whether the zeros are just those that end it and fill its last record."""
        length, padding = self.stop + self.zeros - self.start, self.zeros - END
        records = tarfile.RECORDSIZE, max(LARGE_RECORD, 1 << padding.bit_length())
        return any(0 <= padding < record and length % record == 0 for record in records)


def whole_members(path: Path) -> list[tarfile.TarInfo]:
    members: list[tarfile.TarInfo] = []
    parts: list[Part] = []
    size = path.stat().st_size
    with path.open("rb") as file:
        while (start := file.tell()) < size or not parts:
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    members += archive.getmembers()
                    stop = file.seek(archive.offset)
            except tarfile.TarError as error:
                raise _incomplete(path, start) from error
            parts.append(Part(start, stop, _skip_zeros(file)))
            if parts[-1].zeros < tarfile.BLOCKSIZE:
                raise _incomplete(path, stop)
    *inner, last = parts
    # A small member that was zeroed looks like the end of an unpadded tar, but for the file's end.
    unpadded = last.zeros <= END or size % tarfile.RECORDSIZE
    for part in inner:
        if not (part.is_padded or (part.zeros == END and unpadded)):
            raise _incomplete(path, part.stop)
    if not (last.is_padded or last.zeros <= END):
        raise _incomplete(path, last.stop)
    return members


def _skip_zeros(file: IO[bytes]) -> int:
    start = file.tell()
    while (block := file.read(tarfile.BLOCKSIZE)) and block.count(0) == len(block):
        pass
    return file.seek(-len(block), 1) - start


def _incomplete(path: Path, place: int) -> UserError:
    return UserError(
        f"{path} is not a whole, uncompressed tar: it is incomplete or cannot be read from byte "
        f"{place:,}. Decompress it, download it again or remove it."
    )
