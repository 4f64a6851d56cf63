"""The one way from a file to pixels, shared by preparation, training and inference."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from vlmo_jax.errors import UserError
from vlmo_jax.media import colours, jpegs, pngs, tiffs
from vlmo_jax.media.depth import from_deep_greys
from vlmo_jax.media.limits import MAX_PIXELS, check_size
from vlmo_jax.media.transparency import flatten

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray

SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"),
    *(".heic", ".heif", ".hif", ".jfif"),
)
JPEGS = ("JPEG", "MPO")  # Pillow's formats. The second has a depth map or a gain map too.
UPRIGHT = {  # what undoes each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow refuses a PNG whose colour profile or editing history is over 1 MiB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
Image.init()  # Pillow's AVIF reader has to come first, as the two formats share a header
pillow_heif.register_heif_opener()


def open_picture(source: Picture, least_side: int = 0, rough: bool = False) -> Image.Image:
    """Upright sRGB with no metadata. Anything transparent is laid on a plain background.

    With `least_side`, a picture may come at a fraction of its size where that is much quicker, so
    long as each side keeps that many pixels. A JPEG is decoded at a half, a quarter or an eighth.
    The fraction has to divide both sides, unless a `rough` picture will do.
    """
    try:
        with _opened(source) as image:
            image = _decoded(image, 0 if image is source else least_side, rough)
            turn = _turn_of(image)
        image = _as_shown(image, least_side)
        if turn is not None:
            image = image.transpose(turn)
        elif image is source:
            image = image.copy()
        image.info = {}  # the next reader would apply the profile and the orientation again
        return image
    except MemoryError:  # no fault of the file's
        raise
    except Exception as error:  # each decoder has its own kinds
        name = f" {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else ""
        cause = {
            Image.UnidentifiedImageError: "it is in no known picture format",
            Image.DecompressionBombError: f"it is over {MAX_PIXELS:,} pixels",
        }.get(type(error), str(error).strip().rstrip("."))
        raise UserError(f"Cannot read the picture{name}: {cause}.") from error


def add_code_points(image: Image.Image) -> None:
    """Puts an unread PNG's or AVIF's colour space in its `info`, where a HEIF's is already."""
    file = getattr(image, "fp", None)
    if file and isinstance(image, PngImagePlugin.PngImageFile) and image.tile:
        if codes := pngs.code_points(file, image):
            image.info["nclx_profile"] = codes
    elif file and image.format == "AVIF":
        with suppress(Exception):  # the metadata is damaged, and the pixels may not be
            image.info["nclx_profile"] = pillow_heif.open_heif(file).info["nclx_profile"]


@contextmanager
def _opened(source: Picture) -> Iterator[Image.Image]:
    if isinstance(source, TiffImagePlugin.TiffImageFile) and source.tile and source.fp:
        yield tiffs.open_tiff(source.fp, source.tell())  # a page that Pillow has not decoded yet
    elif isinstance(source, Image.Image):
        yield source
    elif isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] not in [(), (3,), (4,)]:
            given = f"{source.dtype} {source.shape}"
            raise ValueError(f"an array must be uint8 [height, width, 3], not {given}")
        yield Image.fromarray(source)
    elif isinstance(source, bytes):
        yield _open_file(io.BytesIO(source))
    elif isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield _open_file(file)
    elif hasattr(source, "read"):
        yield _open_file(source)
    else:
        raise ValueError(f"give a path, bytes, an image or an array, not {type(source).__name__}")


def _open_file(file: IO[bytes]) -> Image.Image:
    if not (hasattr(file, "seekable") and file.seekable()):  # a pipe, or a download
        file = io.BytesIO(file.read())
    file.seek(0)
    return tiffs.open_tiff(file) if file.read(4) in tiffs.SIGNATURES else Image.open(file)


def _decoded(image: Image.Image, least_side: int, rough: bool) -> Image.Image:
    if image.format == "EPS":  # Pillow would hand it to Ghostscript
        raise ValueError("it is a PostScript program")
    check_size(*image.size)
    add_code_points(image)
    file = getattr(image, "fp", None)
    if file and isinstance(image, PngImagePlugin.PngImageFile) and pngs.has_deep_colours(image):
        return pngs.decode_deep_colours(file, image.info)
    try:
        return _loaded(image, least_side, rough)
    except OSError:
        if file and image.format in JPEGS and (whole := jpegs.with_its_end(file)):
            return _loaded(whole, least_side, rough)
        raise


def _loaded(image: Image.Image, least_side: int, rough: bool) -> Image.Image:
    if least_side and image.format in JPEGS:
        side = least_side if rough else min(image.size) // _divisor(image, least_side, (2, 4, 8))
        image.draft(None, (side, side))
    image.load()
    return image


def _divisor(image: Image.Image, least_side: int, factors: Iterable[int]) -> int:
    """The largest factor that divides both sides and leaves them long enough, or 1.

    Any other rounds a side up, and so shifts the picture by a part of a pixel. That alone gave
    SigLIP's vector of a photo a cosine of 0.994 with the true one.
    """
    common, most = math.gcd(*image.size), min(image.size) // least_side
    return max((each for each in factors if each <= most and common % each == 0), default=1)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """Reads one tag. Pillow's `exif_transpose` writes all of them again, and fails on odd ones."""
    try:
        return UPRIGHT[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:  # there is no such tag, or the metadata is damaged and the pixels are not
        return None


def _as_shown(image: Image.Image, least_side: int) -> Image.Image:
    """Opaque sRGB. A picture that is that already comes back itself."""
    if image.mode.startswith(("I", "F")):
        image = from_deep_greys(image)
    if image.has_transparency_data:
        if image.mode not in ("RGBA", "LA"):
            image = image.convert("LA" if image.mode in ("L", "La") else "RGBA")
        return flatten(colours.in_srgb(image), image.getchannel("A"))
    # Converting costs by the pixel. Twice the least side leaves the last resizing enough to smooth.
    factor = _divisor(image, 2 * least_side, range(2, 9)) if least_side else 1
    if factor > 1 and image.mode == "RGB" and colours.needs_converting(image):
        image = image.reduce(factor)
    return colours.in_srgb(image)
