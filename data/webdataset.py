"""WebDataset tars as img2dataset and video2dataset write them: KEY.jpg or .mp4 by KEY.txt."""

import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import VIDEO_SUFFIXES, Video

from .example import Example, Source, reading
from .load import MAX_FILE_BYTES


def read(source: Source) -> Iterator[Example]:
    for path in source.files("*.tar"):
        with reading(path, "a WebDataset tar"):
            for key, members in _samples(path).items():
                example = Example(f"{path.stem}/{key}", source.split, origin=f"{path.name}, {key}")
                yield _filled(example, path, members)


def _filled(example: Example, path: Path, members: dict[str, tarfile.TarInfo]) -> Example:
    picture = next((members[suffix] for suffix in SUFFIXES if suffix in members), None)
    video = next((members[suffix] for suffix in VIDEO_SUFFIXES if suffix in members), None)
    text = members.get(".txt")
    if any(each and each.size > MAX_FILE_BYTES for each in (picture, text)):
        return replace(example, problem=f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        caption = _content(path, text).decode("utf-8-sig") if text else ""
    except UnicodeDecodeError:
        return replace(example, problem="Its caption is not UTF-8 text.")
    if video:
        return replace(example, captions=[caption], video=Video(partial(_opened, path, video)))
    if picture:
        return replace(example, captions=[caption], pictures=[partial(_content, path, picture)])
    return replace(example, problem="It has no picture or video.")


def _samples(path: Path) -> dict[str, dict[str, tarfile.TarInfo]]:
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                name = Path(member.name)
                if member.isfile() and not name.name.startswith("."):
                    key, dot, suffix = name.name.partition(".")
                    samples[str(name.with_name(key))][dot + suffix.lower()] = member
            # tarfile takes a file that is cut at a header for a whole one.
            whole = path.stat().st_size >= archive.offset + tarfile.BLOCKSIZE
    except tarfile.TarError:
        whole = False
    if not whole:
        raise UserError(f"{path} is not a whole, uncompressed tar. Download it again or remove it.")
    return samples


@contextmanager
def _opened(path: Path, member: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with tarfile.open(path, "r:") as archive:
        file = archive.extractfile(member)
        assert file
        yield file


def _content(path: Path, member: tarfile.TarInfo) -> bytes:
    with path.open("rb") as file:
        file.seek(member.offset_data)
        return file.read(member.size)
