"""Tells a drive that has gone from a few bad files, which a run only skips."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from posixpath import dirname

import pyarrow as pa
import pyarrow.parquet as pq

from vlmo_jax.embedding.items import Item
from vlmo_jax.errors import UserError

KEPT = "The parts that are done stay."


def is_there(path: Path) -> bool:
    """Whether a file gives a byte, or a folder a name. An unmounted drive's folder is empty."""
    try:
        if path.is_dir():
            return bool(os.listdir(path))
        if not path.is_file():  # reading a pipe would wait for ever
            return False
        with path.open("rb") as file:
            file.read(1)
        return True
    except (OSError, ValueError):  # the second is from an impossible name
        return False


def witnesses_of(chunk: Sequence[Item]) -> list[Path]:
    """The first and the last of the chunk's files that are there."""
    files = [file for item in chunk for file in item.files]
    ends = (next(filter(is_there, each), None) for each in (files, reversed(files)))
    return [file for file in ends if file]


def check_still_there(witnesses: Iterable[Path]) -> None:
    for file in witnesses:
        if not is_there(file):
            raise UserError(
                f"{file} went away during the run, as if its drive were unplugged. Nothing was "
                f"replaced. {KEPT} Run the same command to go on."
            )


def check_nothing_is_lost(earlier: Iterable[Path], absent: set[str], root: Path | None) -> None:
    """Refuses to give up `earlier` Parquet files that have the vector of something out of reach.

    That is an item that is `absent`, or one that no listing shows, since its folder under `root`
    is now an empty mount point, a broken link, or closed to us.
    """

    @cache
    def is_cut_off(folder: str) -> bool:
        if not root or folder == dirname(folder):
            return False
        is_hollow = os.path.lexists(root / folder) and not is_there(root / folder)
        return is_hollow or is_cut_off(dirname(folder))

    for file in earlier:
        for id in _ids_in(file):
            if id in absent or is_cut_off(dirname(id)):
                raise UserError(
                    f"{file} has the vector of {id}, which cannot be reached now, so nothing was "
                    f"replaced. {KEPT} Plug in the drive, or remove {file.name} to do without "
                    "such files, and run the same command."
                )


def _ids_in(file: Path) -> Iterator[str]:
    with suppress(OSError, pa.ArrowException):  # what is missing or damaged has nothing to lose
        for batch in pq.ParquetFile(file).iter_batches(columns=["id"]):
            yield from batch["id"].to_pylist()
