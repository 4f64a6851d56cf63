"""Optical character recognition (OCR): the words in a picture, found by RapidOCR."""

import heapq
import threading
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.tiles import Tile, tiles_of

MAX_SIDE = 4096  # OCR shrinks a larger picture to this, or reads a very long one tile by tile
MAX_ASPECT = 4
LARGE_SIDE = 1536  # a picture whose short side is over this is searched for lines at two scales:
COARSE_SIDE, FINE_SIDE = 1024, 2880  # long sides, for large letters and for small ones
LARGE_LETTERS = 1 / 50  # the least height of their line, as a share of the long side

# A call spreads over all cores and may take a gigabyte, so more at once would only cost memory.
_turns = threading.BoundedSemaphore(4)


class Word(NamedTuple):
    """A word of scene text, and where it stands."""

    text: str
    box: tuple[float, ...]  # x0, y0, x1, y1, as shares of the upright picture


def recognise(image: Image.Image) -> tuple[Word, ...]:
    """The words of an upright picture, line by line. Threads may call it at once."""
    if max(image.size) > MAX_SIDE and (tiles := tiles_of(*image.size)):
        return _tile_by_tile(image, tiles)
    return _at_once(image)


def words_in(tile: Tile, words: tuple[Word, ...], size: tuple[int, int]) -> tuple[Word, ...]:
    """Those words of a picture of that size whose middle is in the tile."""
    axis = int(size[1] > size[0])
    return tuple(each for each in words if tile.start <= np.mean(each.box[axis::2]) < tile.end)


def _tile_by_tile(image: Image.Image, tiles: list[Tile]) -> tuple[Word, ...]:
    """Two tiles split their overlap in the middle, so a word that one cuts is the other's."""
    seams = [0, *((one.end + other.start) / 2 for one, other in pairwise(tiles)), 1]
    axis = int(image.height > image.width)
    words: list[Word] = []
    for tile, own in zip(tiles, pairwise(seams), strict=True):
        placed = []
        for word in _at_once(tile.cut(image)):
            box = np.array(word.box)
            box[axis::2] = tile.start + box[axis::2] * (tile.end - tile.start)
            placed.append(Word(word.text, tuple(box.tolist())))
        words += words_in(Tile(*own), tuple(placed), image.size)
    return tuple(words)


def _at_once(image: Image.Image) -> tuple[Word, ...]:
    if max(image.size) > MAX_SIDE:
        image = image.copy()
        image.thumbnail((MAX_SIDE, MAX_SIDE))
    lines = _at_two_scales(image) if min(image.size) > LARGE_SIDE else _lines(image)
    return tuple(word for line in lines for word in line)


def _at_two_scales(image: Image.Image) -> list[list[Word]]:
    """The detector misses letters that are very large to it, and is slow on many pixels."""

    def is_large(line: list[Word]) -> bool:
        start, end = _corners(line)
        return min((end - start) * image.size) >= LARGE_LETTERS * max(image.size)

    large = list(filter(is_large, _lines(image, COARSE_SIDE)))
    taken = list(map(_corners, large))

    def is_new(word: Word) -> bool:
        centre = np.mean(_corners([word]), axis=0)
        return not any((start <= centre).all() and (centre <= end).all() for start, end in taken)

    small = [new for line in _lines(image, FINE_SIDE) if (new := list(filter(is_new, line)))]
    return list(heapq.merge(large, small, key=lambda line: line[0].box[1]))  # from the top


def _corners(words: list[Word]) -> tuple[np.ndarray, np.ndarray]:
    """The top left and the bottom right of the box around them."""
    boxes = np.array([word.box for word in words])
    return boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)


def _lines(image: Image.Image, detected_side: int = 0) -> list[list[Word]]:
    # The detector enlarges the short side to 736 px, which would make a thin picture huge.
    least = max(max(image.size) // MAX_ASPECT, 32)
    padded = image.crop((0, 0, max(image.width, least), max(image.height, least)))
    with _turns:
        found = ocr_engine(detected_side)(padded)
    lines = []
    for line in getattr(found, "word_results", None) or ():
        words = []
        for text, _, corners in (word for word in line if isinstance(word, tuple | list)):
            shares = np.clip(np.array(corners) / image.size, 0, 1)
            words.append(Word(text, (*shares.min(axis=0).tolist(), *shares.max(axis=0).tolist())))
        if words:
            lines.append(words)
    return lines


@cache
def ocr_engine(detected_side: int = 0) -> Any:
    """With `detected_side`, it finds lines in a copy of that length, and reads the original."""
    try:
        import onnxruntime  # noqa: F401  rapidocr would miss it only at the first picture
        from rapidocr import RapidOCR
    except ImportError as error:
        raise UserError(
            f"OCR needs the `ocr` extra ({error}). In the project's folder: pip install -e '.[ocr]'"
        ) from error
    options = {"return_word_box": True, "max_side_len": MAX_SIDE, "log_level": "error"}
    params = {f"Global.{name}": value for name, value in options.items()}
    if detected_side:
        params |= {"Det.limit_type": "max", "Det.limit_side_len": detected_side}
    return RapidOCR(params=params)
