"""Animated WebP, PNG and AVIF files, which Pillow decodes in place of FFmpeg."""

from bisect import bisect_right
from typing import IO

from PIL import Image, ImageSequence

from vlmo_jax.media.limits import check_size
from vlmo_jax.media.pictures import open_picture

FORMATS = ("WEBP", "PNG", "AVIF")
UNTIMED_FRAME = 100  # milliseconds, as browsers show a frame that has no duration


class Animation:
    """An animation, read as a video is. Times are in seconds from its first frame."""

    def __init__(self, image: Image.Image) -> None:
        check_size(*image.size)
        self.image = image
        self.starts: list[float] = []
        elapsed = 0
        for frame in ImageSequence.Iterator(image):
            frame.load()  # which sets a WebP frame's duration
            self.starts.append(elapsed / 1000)
            elapsed += frame.info.get("duration") or UNTIMED_FRAME
        self.length = elapsed / 1000

    def window(self, start: float, end: float) -> tuple[float, float]:
        if start >= self.length:
            raise ValueError(f"it ends at {self.length:.1f} s, before {start} s")
        return start, min(end, self.length)

    def count(self, start: float, end: float, most: int) -> int:
        return min(max(sum(start <= time < end for time in self.starts), 1), most)

    def on_show(self, moment: float, least_side: int) -> Image.Image:
        self.image.seek(bisect_right(self.starts, moment) - 1)
        return open_picture(self.image.copy(), least_side)


def open_animation(file: IO[bytes]) -> Animation | None:
    """None for any other kind of file, which is left at its start."""
    try:
        image = Image.open(file, formats=FORMATS)
    except Image.UnidentifiedImageError:
        image = None
    if image and getattr(image, "is_animated", False):
        return Animation(image)
    file.seek(0)
    return None
