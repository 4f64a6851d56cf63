"""Overlapping parts of a very long picture, such as a scrolled screenshot or a panorama.

Shrunk to a model's square, or to what OCR reads at once, such a picture would lose its detail.
"""

import math
from typing import NamedTuple

from PIL import Image

LONG_FROM = 3  # the long side over the short one; a phone's screen has about 2.2
LEAST_LENGTH = 1024  # pixels; a smaller banner has no detail to lose
LEAST_BREADTH = 32  # nor has a thinner sliver, such as a rule on a web page
TILE_ASPECT, OVERLAP = 1.5, 0.25  # in short sides
MAX_TILES = 64  # a still longer picture gets longer tiles


class Tile(NamedTuple):
    """Where a tile starts and ends, in shares of the picture's long side."""

    start: float
    end: float

    def cut(self, image: Image.Image) -> Image.Image:
        start, end = (round(share * max(image.size)) for share in self)
        is_tall = image.height > image.width
        return image.crop(
            (0, start, image.width, end) if is_tall else (start, 0, end, image.height)
        )


def tiles_of(width: int, height: int) -> list[Tile]:
    """Tiles of one length that cover the picture. A picture of an ordinary shape has none."""
    short, long = sorted((width, height))
    if long < max(LONG_FROM * short, LEAST_LENGTH) or short < LEAST_BREADTH:
        return []
    overlap = OVERLAP * short / long
    count = min(math.ceil((long / short - OVERLAP) / (TILE_ASPECT - OVERLAP)), MAX_TILES)
    stride = (1 - overlap) / count
    return [Tile(n * stride, min((n + 1) * stride + overlap, 1.0)) for n in range(count)]
