"""What Pillow leaves out of a PNG: the low bytes of 16-bit colours, and the cICP chunk."""

from typing import IO

import imagecodecs
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from vlmo_jax.media.depth import as_image, in_eight_bits


def has_deep_colours(image: PngImageFile) -> bool:
    return any(tile.args in ("RGB;16B", "RGBA;16B", "LA;16B") for tile in image.tile)


def decode_deep_colours(file: IO[bytes], info: dict) -> Image.Image:
    file.seek(0)
    values = imagecodecs.png_decode(file.read())
    alpha = None
    if values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], in_eight_bits(values[..., -1:])
    has_white = bool(info.keys() & {"icc_profile", "srgb", "nclx_profile"})
    return as_image(in_eight_bits(values, has_white=has_white), alpha, info)


def code_points(file: IO[bytes], image: PngImageFile) -> dict[str, int] | None:
    """The colour space of the cICP chunk, under the names that pillow-heif gives it."""
    file.seek(0)
    header = file.read(image.tile[0].offset)
    _, is_tagged, codes = header.partition(b"\0\0\0\4cICP")
    if not is_tagged:
        return None
    return {"color_primaries": codes[0], "transfer_characteristics": codes[1]}
