"""Tells a drive that has gone from a few bad files, which a run only skips."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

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


def check_nothing_is_lost(out: Path, absent: set[str]) -> None:
    """Refuses to replace a file that has the vectors of items or folders that are `absent`."""
    if not absent or not out.exists():
        return
    for batch in pq.ParquetFile(out).iter_batches(columns=["id"]):
        for id in batch["id"].to_pylist():
            if id in absent or absent.intersection(map(str, PurePosixPath(id).parents)):
                raise UserError(
                    f"{out} has the vector of {id}, which cannot be reached now, so it was not "
                    f"replaced. {KEPT} Plug in the drive, or remove {out.name} to do without "
                    "such files, and run the same command."
                )
