"""One result of a search, as users hold it."""

from dataclasses import dataclass

from PIL import Image

from vlmo_jax.media.tiles import Tile
from vlmo_jax.search.store.segments import picture_at


@dataclass(frozen=True)
class Hit:
    """A picture, a document's page, or a segment of a video."""

    file: str
    score: float
    start: float | None = None  # of a video's segment, in seconds
    end: float | None = None
    words: tuple[str, ...] = ()  # those of the query that are written in it
    copies: tuple[str, ...] = ()  # the files that it stands for too: copies, a Live Photo's clip
    page: int | None = None  # of a PDF or a TIFF, from 1
    tile: Tile | None = None  # of a very long picture: its start and end, in shares of the length

    def picture(self) -> Image.Image:
        """The upright picture or its tile, the page, or the middle frame of the video's segment."""
        return picture_at(self.file, self.start, self.end, self.page, self.tile)
