"""Samples of more than 8 bits, scaled to 8. Pillow would clip them, or keep their high byte."""

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image

WHITES: dict[str, tuple[int, ...]] = {
    "uint16": (255, 1023, 4095, 16383, 65535),  # such a file often holds 8, 10, 12 or 14 bits
    "int16": (1, 255, 32767),
}
OTHER_WHITES = (1, 255, 65535)  # wider types have no agreed white
LARGEST_MEASUREMENT = 1e30  # beyond it lie the numbers that programs write for "no data"
FILL_VALUES = (-9999, -32767, -32768)  # mean "no data" by custom, where nothing lies below

Samples = Shaped[np.ndarray, "height width channels"]
Bytes = UInt8[np.ndarray, "height width channels"]


def in_eight_bits(values: Samples, no_data: float | None = None, has_white: bool = False) -> Bytes:
    """Samples without data become 0, and take no part in the scaling.

    `has_white` says that the file defines its white, as a colour profile does.
    """
    if values.dtype == np.uint8:
        return values
    with np.errstate(over="ignore"):  # float32 takes what it cannot hold for infinite
        scaled = values.astype(np.float32)
        has_data = abs(scaled) < LARGEST_MEASUREMENT
        if no_data is None and (least := scaled.min(where=has_data, initial=0)) in FILL_VALUES:
            no_data = least
        if no_data is not None:
            has_data &= scaled != np.float32(no_data)
    scaled[~has_data] = 0
    black, most = min(float(scaled.min()), 0), float(scaled.max())
    is_sixteen_bits = values.dtype.name == "uint16"
    if has_white and (is_sixteen_bits or values.dtype.kind == "f"):
        black, white = 0, 65535.0 if is_sixteen_bits else 1.0
    else:
        whites = WHITES.get(values.dtype.name, OTHER_WHITES)
        white = next((each for each in whites if each / 4 < most <= each), most)
    scaled -= black
    scaled *= 255 / (white - black or 1)
    scaled[~has_data] = 0
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def from_deep_greys(image: Image.Image) -> Image.Image:
    """The same for a picture in one of Pillow's modes "I", "I;16" and "F"."""
    values, clear = np.asarray(image)[..., None], image.info.get("transparency")
    greys = in_eight_bits(values, clear, has_white=bool(image.info.get("icc_profile")))
    alpha = None if clear is None else np.uint8(255) * (values != clear)
    return as_image(greys, alpha, image.info)


def as_image(colours: Bytes, alpha: Bytes | None, info: dict) -> Image.Image:
    """One, three or four channels are grey, RGB or CMYK."""
    height, width, channels = colours.shape
    mode = {1: "L", 3: "RGB", 4: "CMYK"}[channels]
    image = Image.frombytes(mode, (width, height), colours.tobytes())
    if alpha is not None:
        image = image.convert("RGB") if mode == "CMYK" else image  # Pillow has no CMYK with alpha
        image.putalpha(Image.fromarray(alpha[..., 0]))
    image.info = {key: value for key, value in info.items() if key != "transparency"}
    return image
