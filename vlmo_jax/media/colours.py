"""A picture's colours in sRGB, from its ICC profile or the code points of its colour space."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from vlmo_jax.media import hdr

PROFILE_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by bytes 16 to 20 of a profile
ROUNDING = 1  # level, by which the many versions of the sRGB profile differ


def needs_converting(image: Image.Image) -> bool:
    """Whether the picture's metadata names other colours than sRGB."""
    return bool(_transform_of(image)) or hdr.differs_from_srgb(*_code_points(image))


def in_srgb(image: Image.Image) -> Image.Image:
    """RGB without alpha. A picture that is that already comes back itself."""
    transfer, primaries = _code_points(image)
    transform = _transform_of(image)
    if transform and transfer not in (hdr.PQ, hdr.HLG):
        return transform.apply(_in_mode(image, transform.input_mode))
    image = _in_mode(image, "RGB")
    if hdr.differs_from_srgb(transfer, primaries):
        return Image.fromarray(hdr.tone_map(np.asarray(image), transfer, primaries))
    return image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` always copies


def _code_points(image: Image.Image) -> tuple[int, int]:
    codes = image.info.get("nclx_profile") or {}
    return codes.get("transfer_characteristics", 0), codes.get("color_primaries", 0)


def _transform_of(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes):
        return None
    mode = PROFILE_MODES.get(profile[16:20])
    # An editor may change a picture's mode and keep its profile, which viewers then ignore.
    fitting = {"CMYK": ["CMYK"], "L": ["L", "RGB"], "LA": ["L", "RGB"], "LAB": []}
    return _transform(profile, mode) if mode in fitting.get(image.mode, ["RGB"]) else None


@lru_cache(maxsize=32)  # making one costs more than a small picture's decoding
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, or that would change nothing."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > ROUNDING else None
