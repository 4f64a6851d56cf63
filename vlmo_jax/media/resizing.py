"""A decoded picture to the square of pixels that a model reads."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from vlmo_jax.models.config import VisionConfig

Pixels = UInt8[np.ndarray, "height width 3"]


def resampling(config: VisionConfig) -> Image.Resampling:
    return Image.Resampling[config.resampling.upper()]


def fit(image: Image.Image, config: VisionConfig) -> Pixels:
    """The model's square input, as evaluation makes it: squashed, or cut from the centre."""
    size = config.image_size
    if not config.crop:
        return np.asarray(image.resize((size, size), resampling(config)))
    short = round(size / config.crop)
    width, height = (short * side // min(image.size) for side in image.size)
    whole = round if config.crop_to_even else int
    left, top = whole((width - size) / 2), whole((height - size) / 2)
    if max(width, height) > 8 * short:  # enlarging all of a very thin picture could take gigabytes
        zoom = min(image.size) / short
        box = (left * zoom, top * zoom, (left + size) * zoom, (top + size) * zoom)
        return np.asarray(image.resize((size, size), resampling(config), box))
    resized = image.resize((width, height), resampling(config))
    return np.asarray(resized.crop((left, top, left + size, top + size)))
