"""The one way from a file to pixels, shared by preparation, training and inference."""

import io
import os

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin

from vlmo_jax.errors import UserError

Picture = str | os.PathLike | bytes | Image.Image | np.ndarray

MAX_PIXELS = 120_000_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"),
    *(".heic", ".heif", ".hif", ".jfif"),
)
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


def open_picture(source: Picture, least_side: int = 0) -> Image.Image:
    """Upright RGB, with anything transparent laid on white.

    With `least_side`, a JPEG is decoded at a half, a quarter or an eighth of its size, which is
    much quicker, so long as each side keeps that many pixels.
    """
    try:
        image = _open(source)
        if image.format == "EPS":  # Pillow would hand it to Ghostscript
            raise ValueError("it is a PostScript program")
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
        if least_side and image is not source and image.format in ("JPEG", "MPO"):
            image.draft(None, (least_side, least_side))
        image.load()
        image = _upright(image)
        if image.mode.startswith(("I", "F")):
            image = _in_eight_bits(image)
        if image.has_transparency_data:
            top = image if image.mode == "RGBA" else image.convert("RGBA")
            image = Image.new("RGB", image.size, "white")
            image.paste(top, mask=top)
        return image if image.mode == "RGB" and image is not source else image.convert("RGB")
    except MemoryError:  # no fault of the file's
        raise
    except Exception as error:  # each decoder has its own kinds
        name = f" {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else ""
        cause = {
            Image.UnidentifiedImageError: "it is in no known picture format",
            Image.DecompressionBombError: f"it is over {MAX_PIXELS:,} pixels",
        }.get(type(error), str(error).strip().rstrip("."))
        raise UserError(f"Cannot read the picture{name}: {cause}.") from error


def _upright(image: Image.Image) -> Image.Image:
    """Reads one tag. Pillow's `exif_transpose` writes all of them again, and fails on odd ones."""
    try:
        turn = UPRIGHT[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:  # there is no such tag, or the metadata is damaged and the pixels are not
        return image
    turned = image.transpose(turn)
    # With its metadata, it would be turned again by the next reader.
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """`convert` would clip deep greys, and not scale them."""
    values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        grey = values >> 8
    else:  # 32 bits have no agreed white
        black, most = min(float(values.min()), 0), float(values.max())
        white = next((each for each in (1, 255, 65535) if each / 4 < most <= each), most)
        grey = (values.astype(np.float32) - black) * (255 / (white - black or 1)) + 0.5
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


def _open(source: Picture) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] not in [(), (3,), (4,)]:
            given = f"{source.dtype} {source.shape}"
            raise ValueError(f"an array must be uint8 [height, width, 3], not {given}")
        return Image.fromarray(source)
    if not isinstance(source, str | os.PathLike | bytes) and not hasattr(source, "read"):
        raise ValueError(f"give a path, bytes, an image or an array, not {type(source).__name__}")
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
