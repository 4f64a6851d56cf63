"""What one vector of an index stands for, and the way back to its pixels."""

import os
from datetime import date
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vlmo_jax.media.documents import open_page
from vlmo_jax.media.pictures import SUFFIXES, open_picture
from vlmo_jax.media.tiles import Tile
from vlmo_jax.media.video import VIDEO_SUFFIXES, read_clip

MEDIA_SUFFIXES = (*SUFFIXES, *VIDEO_SUFFIXES, ".pdf")


class Stamp(NamedTuple):
    """A file with the same stamp counts as unchanged."""

    size: int
    modified: int  # in nanoseconds

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)

    @property
    def day(self) -> date:
        return date.fromtimestamp(self.modified / 1e9)


class Segment(NamedTuple):
    """What one vector stands for: a picture or a tile of it, a page, or a span of a video."""

    name: str  # relative to the indexed folder
    stamp: Stamp
    siblings: int  # segments in its file, itself among them
    start: float | None = None  # in seconds
    end: float | None = None
    page: int | None = None  # from 1
    tile: Tile | None = None
    taken: str | None = None  # its file's day, as 2024-05-17; formats 1 to 3 stored none

    @property
    def place(self) -> float:
        """0 for a file's first segment, and more for each later one. Tiles follow their picture."""
        if self.tile:
            return self.tile.end
        return self.page - 1 if self.page else self.start or 0


def picture_of(file: str | os.PathLike, segment: Segment, least_side: int = 0) -> Image.Image:
    """The picture, its tile, the page, or the middle frame of the video's span."""
    return picture_at(file, segment.start, segment.end, segment.page, segment.tile, least_side)


def frames_of(
    file: str | os.PathLike, segment: Segment, count: int, least_side: int
) -> list[Image.Image]:
    """What a model reads of the segment: so many frames of a video's span, or else one picture."""
    if segment.start is None or segment.end is None:
        return [picture_of(file, segment, least_side)]
    return read_clip(file, count, segment.start, segment.end, least_side)


def picture_at(
    file: str | os.PathLike,
    start: float | None,
    end: float | None,
    page: int | None,
    tile: Tile | None,
    least_side: int = 0,
) -> Image.Image:
    if start is not None and end is not None:
        return read_clip(file, 1, start, end, least_side)[0]
    if page:
        return open_page(file, page, least_side)
    picture = open_picture(file, least_side)
    return tile.cut(picture) if tile else picture
