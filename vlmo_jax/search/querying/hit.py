"""One result of a search, as users hold it."""

from dataclasses import dataclass

from PIL import Image

from vlmo_jax.search.store.segments import middle_frame


@dataclass(frozen=True)
class Hit:
    """A picture, or a segment of a video."""

    file: str
    score: float
    start: float | None = None  # of a video's segment, in seconds
    end: float | None = None
    words: tuple[str, ...] = ()  # those of the query that OCR read in it
    copies: tuple[str, ...] = ()  # the files that it stands for too: copies, a Live Photo's clip

    def picture(self) -> Image.Image:
        """The picture, upright, or the middle frame of the video's segment."""
        return middle_frame(self.file, self.start, self.end)
