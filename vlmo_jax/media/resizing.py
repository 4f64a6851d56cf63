"""A picture to the pixels that a model reads.

With `exact`, the pixels are those of Pillow, and so of transformers. Without, a large JPEG is
decoded at a reduced size, and Pillow's filters run on the CPU's vector units.
"""

import importlib.util
import math

import numpy as np
from jaxtyping import Real, UInt8
from PIL import Image

from vlmo_jax.models import any_shape
from vlmo_jax.models.config import VisionConfig

Pixels = Real[np.ndarray, "height width 3"]  # of the config's `pixel_type`
Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels

# A JPEG decoder shrinks with a crude filter, whose traces only a further shrinking by this much
# removes. With no margin, SigLIP's vector of a street photo had a cosine of 0.95 with the true one.
DECODING_MARGIN = 2.5
# cykooz_resizer's names for Pillow's filters. It has no build for Linux on Arm.
QUICK_FILTERS = (
    {"bicubic": "catmull_rom", "bilinear": "bilinear", "lanczos": "lanczos3"}
    if importlib.util.find_spec("cykooz_resizer")
    else {}
)


def least_side(config: VisionConfig, exact: bool) -> int:
    """The pixels that each side has to keep when a picture is decoded. 0 means all."""
    side = math.sqrt(config.max_patches) * config.patch_size or config.image_size
    return 0 if exact else math.ceil(DECODING_MARGIN * side / (config.crop or 1))


def input_size(width: float, height: float, config: VisionConfig) -> tuple[int, int]:
    """What a picture, or a crop, of that size is resized to."""
    if config.max_patches:
        return any_shape.largest_size(width, height, config)
    return config.image_size, config.image_size


def as_frame(image: Image.Image, config: VisionConfig) -> Pixels:
    """A resized picture, as the model takes it."""
    pixels = np.asarray(image, config.pixel_type)
    return any_shape.pack(pixels, config) if config.max_patches else pixels


def as_seen(frame: Pixels, config: VisionConfig) -> UInt8[np.ndarray, "height width 3"]:
    """The picture that a frame's patches cover."""
    if config.max_patches:
        return any_shape.unpack(frame, config)
    return as_bytes(frame[: config.covered, : config.covered])


def as_bytes(frame: Pixels) -> UInt8[np.ndarray, "height width 3"]:
    """For showing a frame that may hold floats."""
    return frame.round().clip(0, 255).astype(np.uint8)


def resampling(config: VisionConfig) -> Image.Resampling:
    return Image.Resampling[config.resampling.upper()]


def fit(image: Image.Image, config: VisionConfig, exact: bool = True) -> Pixels:
    """The model's input, as evaluation makes it: the whole picture, or a square from its centre."""
    if config.float_pixels and exact:  # Pillow has floats only in pictures of one channel
        bands = (_fitted(band.convert("F"), config, exact) for band in image.split())
        return np.dstack([np.asarray(band) for band in bands])
    return as_frame(_fitted(image, config, exact), config)


def _fitted(image: Image.Image, config: VisionConfig, exact: bool) -> Image.Image:
    if not config.crop:
        return resize(image, input_size(*image.size, config), config, exact)
    size = config.image_size
    short = round(size / config.crop)
    width, height = (short * side // min(image.size) for side in image.size)
    whole = round if config.crop_to_even else int
    left, top = whole((width - size) / 2), whole((height - size) / 2)
    if max(width, height) > 8 * short:  # enlarging all of a very thin picture could take gigabytes
        zoom = min(image.size) / short
        box = (left * zoom, top * zoom, (left + size) * zoom, (top + size) * zoom)
        return image.resize((size, size), resampling(config), box)
    resized = resize(image, (width, height), config, exact)
    return resized.crop((left, top, left + size, top + size))


def resize(
    image: Image.Image,
    size: tuple[int, int],
    config: VisionConfig,
    exact: bool,
    box: Box | None = None,
) -> Image.Image:
    """An RGB picture, or its `box`, at that width and height, through the model's filter."""
    if exact or config.resampling not in QUICK_FILTERS:
        return image.resize(size, resampling(config), box)
    return _resize_quickly(image, size, QUICK_FILTERS[config.resampling], box)


def _resize_quickly(
    image: Image.Image, size: tuple[int, int], filter_name: str, box: Box | None
) -> Image.Image:
    """Across and then down, as Pillow goes, so that nearly every pixel is Pillow's."""
    from cykooz_resizer import (
        CropBox,
        FilterType,
        ImageData,
        PixelType,
        ResizeAlg,
        ResizeOptions,
        Resizer,
    )

    def one_pass(source: ImageData, crop: CropBox, width: int, height: int) -> ImageData:
        target = ImageData(width, height, PixelType.U8x4)
        method = ResizeAlg.convolution(FilterType[filter_name])
        Resizer().resize(source, target, ResizeOptions(method, use_alpha=False, crop_box=crop))
        return target

    (left, top, right, bottom), (width, height) = box or (0, 0, *image.size), size
    whole = ImageData(*image.size, PixelType.U8x4, image.tobytes("raw", "RGBX"))
    narrowed = one_pass(whole, CropBox(left, 0, right - left, image.height), width, image.height)
    resized = one_pass(narrowed, CropBox(0, top, width, bottom - top), width, height)
    return Image.frombytes("RGB", size, resized.get_buffer(), "raw", "RGBX")
