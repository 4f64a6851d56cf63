"""Paths on a disk or in a bucket."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

from etils import epath
from etils.epath.backend import fsspec_backend

from vlmo_jax.errors import UserError


def cache_root() -> Path:
    """The folder of all that the library can compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "vlmo_jax"


def is_remote(path: str | os.PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def as_path(name: str | os.PathLike) -> Path:
    """etils gives a bucket the part of pathlib's interface that workdirs and datasets use."""
    return cast(Path, epath.Path(name)) if is_remote(name) else Path(name).expanduser()


def on_a_disk(name: str | os.PathLike) -> Path:
    if "://" in os.fspath(name):
        raise UserError(f"Cannot write to {name}. Name a place on a disk, and upload it later.")
    return Path(name).expanduser()


def filesystem(path: Path) -> Any:
    """etils' own fsspec client, whose cached listings have to stay true."""
    return fsspec_backend.fs(path)


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.absolute()


def copy(source: Path, target: Path) -> None:
    epath.Path(source).copy(target, overwrite=True)


def move(source: Path, target: Path, last: str = "") -> None:
    """A bucket has no folders to rename, so its files go one by one, and `last` after the rest."""
    if not is_remote(target):
        source.rename(target)
    elif not is_remote(source):
        copy(source, target)
        source.unlink()
    elif source.is_dir():
        for each in sorted(source.iterdir(), key=lambda each: each.name == last):
            move(each, target / each.name)
    else:  # etils refuses a target whose folder holds nothing yet
        filesystem(source).mv(str(source), str(target))


def remove(folder: Path) -> None:
    epath.Path(folder).rmtree(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a scratch file to write, which then takes the place of `path` in one step.

    So a crash or an error leaves the old file or the new one, and never a part.
    """
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")  # the name of no user's file
    try:
        yield scratch
        if path.exists():  # a private file stays private
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    """A crash leaves the old text or the new. An upload is like that by itself."""
    with nullcontext(path) if is_remote(path) else replacing(path) as file:
        file.write_text(text, encoding="utf-8")
