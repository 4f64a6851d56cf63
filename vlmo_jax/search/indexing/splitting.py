"""Cuts a file into the segments that get a vector each."""

from pathlib import Path

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.dates import day_taken
from vlmo_jax.media.documents import count_pages
from vlmo_jax.media.tiles import Tile, tiles_of
from vlmo_jax.media.video import duration, is_video
from vlmo_jax.search.store.segments import Segment, Stamp

MAX_HOURS = 100  # of one video


def split(folder: Path, name: str, stamp: Stamp, seconds: int) -> list[Segment]:
    """A video gives equal spans, as near to `seconds` as can be, and a document its pages.

    A picture is one segment, which its tiles follow if it is very long.
    """
    file = folder / name
    whole = Segment(name, stamp, 1, taken=day_of(file, stamp))
    if is_video(file):
        parts = [whole._replace(start=start, end=end) for start, end in _spans(file, seconds)]
    elif pages := count_pages(file):
        parts = [whole._replace(page=page) for page in range(1, pages + 1)]
    else:
        parts = [whole, *(whole._replace(tile=tile) for tile in _tiles(file))]
    return [part._replace(siblings=len(parts)) for part in parts]


def has_pages_or_tiles(file: Path) -> bool:
    """It errs to True."""
    try:
        return not is_video(file) and bool(count_pages(file) or _tiles(file))
    except UserError:
        return True


def day_of(file: Path, stamp: Stamp) -> str:
    """The day taken. A file that states none has the day of its last change."""
    return (day_taken(file) or stamp.day).isoformat()


def _spans(file: Path, seconds: int) -> list[tuple[float, float]]:
    length = duration(file)
    if length > MAX_HOURS * 3600:
        raise UserError(f"The video is over {MAX_HOURS} hours long. Cut it into parts.")
    count = max(1, round(length / seconds))
    return [(length * n / count, length * (n + 1) / count) for n in range(count)]


def _tiles(file: Path) -> list[Tile]:
    try:
        with Image.open(file) as image:
            return tiles_of(*image.size)
    except Exception:  # decoding it will name the cause, if there is one
        return []
