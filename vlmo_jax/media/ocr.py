"""Optical character recognition (OCR): the words in a picture, found by RapidOCR."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vlmo_jax.errors import UserError

MAX_SIDE = 4096  # OCR shrinks a larger picture to this, since its detector's memory grows with it
MAX_ASPECT = 4


class Word(NamedTuple):
    """A word of scene text, and where it stands."""

    text: str
    box: tuple[float, ...]  # x0, y0, x1, y1, as shares of the upright picture


def recognise(image: Image.Image) -> tuple[Word, ...]:
    """The words of an upright picture, line by line."""
    engine = ocr_engine()
    if max(image.size) > MAX_SIDE:
        image = image.copy()
        image.thumbnail((MAX_SIDE, MAX_SIDE))
    # The detector enlarges the short side to 736 px, which would make a thin picture huge.
    least = max(max(image.size) // MAX_ASPECT, 32)
    padded = image.crop((0, 0, max(image.width, least), max(image.height, least)))
    words = []
    for line in getattr(engine(padded), "word_results", None) or ():
        for text, _, corners in (word for word in line if isinstance(word, tuple | list)):
            shares = np.clip(np.array(corners) / image.size, 0, 1)
            words.append(Word(text, (*shares.min(axis=0).tolist(), *shares.max(axis=0).tolist())))
    return tuple(words)


@cache
def ocr_engine() -> Any:
    try:
        import onnxruntime  # noqa: F401  rapidocr would miss it only at the first picture
        from rapidocr import RapidOCR
    except ImportError as error:
        raise UserError(
            f"OCR needs the `ocr` extra ({error}). In the project's folder: pip install -e '.[ocr]'"
        ) from error
    options = {"return_word_box": True, "max_side_len": MAX_SIDE, "log_level": "error"}
    return RapidOCR(params={f"Global.{name}": value for name, value in options.items()})
