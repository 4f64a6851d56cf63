"""What one vector of an index stands for, and the way back to its pixels."""

import os
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vlmo_jax.media.pictures import SUFFIXES, open_picture
from vlmo_jax.media.video import VIDEO_SUFFIXES, read_clip

MEDIA_SUFFIXES = SUFFIXES + VIDEO_SUFFIXES


class Stamp(NamedTuple):
    """A file with the same stamp counts as unchanged."""

    size: int
    modified: int  # in nanoseconds

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)


class Segment(NamedTuple):
    """What one vector stands for: a picture, or a span of a video in seconds."""

    name: str  # relative to the indexed folder
    stamp: Stamp
    siblings: int  # segments in its file, itself among them
    start: float | None = None
    end: float | None = None


def middle_frame(
    file: str | os.PathLike, start: float | None, end: float | None, least_side: int = 0
) -> Image.Image:
    """A picture by itself, or the middle of a video's span."""
    if start is None or end is None:
        return open_picture(file, least_side)
    return read_clip(file, 1, start, end, least_side)[0]
