"""The paper's training transform: a random resized crop, a flip, then RandAugment."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from vlmo_jax.media.resizing import Pixels, as_frame, fit, input_size, resize
from vlmo_jax.models.config import VisionConfig
from vlmo_jax.options import option

GREY = (128, 128, 128)
BILINEAR = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Augmentation:
    """The keys `augmentation.*`."""

    min_area: float = option(0.5, high=1)
    flip: bool = False  # captions, questions and printed words tell left from right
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


@dataclass(frozen=True)
class View:
    """One way to show a picture. A clip's frames and their boxes all get the same."""

    crop: tuple[float, ...]  # x0, y0, x1, y1 in shares
    flip: bool = False
    operations: tuple[tuple[int, int], ...] = ()  # which, and its sign
    as_evaluation: bool = False

    def show(self, image: Image.Image, vision: VisionConfig, exact: bool = True) -> Pixels:
        if self.as_evaluation:
            return fit(image, vision, exact)
        left, top, right, bottom = np.multiply(self.crop, image.size * 2).tolist()
        size = input_size(right - left, bottom - top, vision)
        image = resize(image, size, vision, exact, (left, top, right, bottom))
        image = ImageOps.mirror(image) if self.flip else image
        for operation, sign in self.operations:
            image = OPERATIONS[operation](image, sign)
        return as_frame(image, vision)

    def follow(self, box: Sequence[float]) -> tuple[float, ...]:
        """Where the crop and the flip put a box. One that they cut away has no area."""
        origin, far = np.reshape(self.crop, (2, 2))
        corners = (np.reshape(box, (2, 2)) - origin) / (far - origin)
        x0, y0, x1, y1 = corners.clip(0, 1).ravel().tolist()
        return (1 - x1, y0, 1 - x0, y1) if self.flip else (x0, y0, x1, y1)


def random_view(size: tuple[int, int], config: Augmentation, rng: np.random.Generator) -> View:
    crop = np.divide(random_crop(*size, config.min_area, rng), size * 2)
    flip = config.flip and rng.random() < 0.5
    operations = tuple(
        (int(rng.integers(len(OPERATIONS))), 1 if rng.random() < 0.5 else -1)
        for _ in range(2 if config.randaugment else 0)
        if rng.random() < 0.5
    )
    return View(tuple(crop.tolist()), flip, operations)


def evaluation_view(size: tuple[int, int], vision: VisionConfig) -> View:
    x, y = (vision.crop * min(size) / side / 2 if vision.crop else 0.5 for side in size)
    return View((0.5 - x, 0.5 - y, 0.5 + x, 0.5 + y), as_evaluation=True)
