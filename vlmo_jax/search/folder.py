"""The pictures and videos under a folder, and their segments."""

import os
from pathlib import Path

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES, open_picture
from vlmo_jax.media.video import VIDEO_SUFFIXES, duration, is_video, read_clip
from vlmo_jax.search.store import Segment, Stamp

MEDIA_SUFFIXES = SUFFIXES + VIDEO_SUFFIXES
UNREAD_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw")  # photos, so listed
MAX_FILES = 10_000_000
MAX_HOURS = 100  # of one video


def scan(folder: Path) -> tuple[dict[str, Stamp], dict[str, str]]:
    """The media files, and why some files and folders cannot be opened. Hidden ones are left."""
    stamps: dict[str, Stamp] = {}
    problems: dict[str, str] = {}

    def note(error: OSError) -> None:
        problems[Path(error.filename).relative_to(folder).as_posix()] = f"{error.strerror}."

    for parent, folders, files in os.walk(folder, onerror=note):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            name, suffix = path.relative_to(folder).as_posix(), path.suffix.lower()
            try:
                if suffix in UNREAD_SUFFIXES:
                    problems[name] = "This format is not read. Convert it to JPEG."
                elif suffix in MEDIA_SUFFIXES:
                    stamp = Stamp.of(path)
                    if path.is_file():  # reading a pipe would wait for ever
                        stamps[name] = stamp
            except OSError as error:
                note(error)
        if len(stamps) > MAX_FILES:
            raise UserError(f"{folder} has over {MAX_FILES:,} files. Index its parts separately.")
    return stamps, problems


def split(folder: Path, name: str, stamp: Stamp, seconds: int) -> list[Segment]:
    """A picture is one segment. A video is cut into equal ones, as near to `seconds` as can be."""
    if not is_video(folder / name):
        return [Segment(name, stamp, 1)]
    length = duration(folder / name)
    if length > MAX_HOURS * 3600:
        raise UserError(f"The video is over {MAX_HOURS} hours long. Cut it into parts.")
    count = max(1, round(length / seconds))
    edges = [length * number / count for number in range(count + 1)]
    return [Segment(name, stamp, count, *edges[n : n + 2]) for n in range(count)]


def read_segment(
    file: str | os.PathLike, start: float | None, end: float | None, frames: int
) -> list[Image.Image]:
    """A picture by itself, or so many frames of a video's span."""
    if start is None or end is None:
        return [open_picture(file)]
    return read_clip(file, frames, start, end)
