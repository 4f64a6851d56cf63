"""The paper's training transform: a random resized crop, a flip, then RandAugment."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from vlmo_jax.models.config import VisionConfig
from vlmo_jax.pipeline.pictures import Pixels, resampling

GREY = (128, 128, 128)
BILINEAR = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Augmentation:
    min_area: float = 0.5
    flip: bool = True
    randaugment: bool = True


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, BILINEAR, fillcolor=GREY)


# At magnitude 7 of 10, with a random sign. A shift is 7 px at 224 px and scales with the picture.
OPERATIONS: list[Callable[[Image.Image, int], Image.Image]] = [
    lambda image, sign: image,
    lambda image, sign: ImageOps.autocontrast(image),
    lambda image, sign: ImageOps.equalize(image),
    lambda image, sign: ImageEnhance.Brightness(image).enhance(1.36),
    lambda image, sign: ImageEnhance.Sharpness(image).enhance(1.36),
    lambda image, sign: _affine(image, 1, sign * 0.21, 0, 0, 1, 0),
    lambda image, sign: _affine(image, 1, 0, 0, sign * 0.21, 1, 0),
    lambda image, sign: _affine(image, 1, 0, sign * image.width / 32, 0, 1, 0),
    lambda image, sign: _affine(image, 1, 0, 0, 0, 1, sign * image.height / 32),
    lambda image, sign: image.rotate(sign * 21, BILINEAR, fillcolor=GREY),
]


def random_crop(
    width: int, height: int, min_area: float, rng: np.random.Generator
) -> tuple[float, float, float, float]:
    """A box with an aspect from 3/4 to 4/3, or the whole picture if ten draws do not fit."""
    for _ in range(10):
        area = rng.uniform(min_area, 1) * width * height
        aspect = (4 / 3) ** rng.uniform(-1, 1)
        w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if w <= width and h <= height:
            left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
            return left, top, min(left + w, width), min(top + h, height)
    return 0, 0, width, height


def augment(
    image: Image.Image, vision: VisionConfig, config: Augmentation, rng: np.random.Generator
) -> Pixels:
    box = random_crop(*image.size, config.min_area, rng)
    image = image.resize((vision.image_size, vision.image_size), resampling(vision), box)
    if config.flip and rng.random() < 0.5:
        image = ImageOps.mirror(image)
    for _ in range(2 if config.randaugment else 0):
        if rng.random() < 0.5:
            operation = OPERATIONS[rng.integers(len(OPERATIONS))]
            image = operation(image, 1 if rng.random() < 0.5 else -1)
    return np.asarray(image)
