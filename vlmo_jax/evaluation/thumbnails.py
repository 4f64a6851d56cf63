"""A picture or a clip as one small square, for figures and reports."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.pictures import Picture, open_picture
from vlmo_jax.pipeline.record import Word

SIDE = 192
MAGENTA = "#ff00c8"


def thumbnail(frames: Sequence[Picture], words: Sequence[Word] | None) -> Image.Image:
    """Four frames of a clip, in reading order, unless there are words to show on its middle one."""
    if len(frames) > 1 and not words:
        shown = [frames[index] for index in sample_indices(len(frames), 4)]
        a, b, c, d = (np.asarray(thumbnail([frame], ())) for frame in shown)
        return Image.fromarray(np.vstack([np.hstack([a, b]), np.hstack([c, d])]))
    image = open_picture(frames[len(frames) // 2], SIDE)
    scale = SIDE / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    for word in words or ():
        corners = np.sort(np.reshape(word.box, (2, 2)) * image.size, axis=0)
        ImageDraw.Draw(image).rectangle(corners.ravel().tolist(), outline=MAGENTA, width=2)
    return ImageOps.pad(image, (SIDE, SIDE), color="white")
