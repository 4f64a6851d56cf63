"""High dynamic range (HDR) and wide colours, as phones record them, mapped to sRGB pixels."""

from functools import cache

import numpy as np
from jaxtyping import Float, UInt, UInt8

PQ, HLG = 16, 18  # the codes of the two HDR transfer functions in ITU-T H.273
BT2020, DISPLAY_P3 = 9, 12  # the codes of the wide primaries
REFERENCE_WHITE = 203.0  # cd/m², which stands for an ordinary picture's white (ITU-R BT.2408)
KNEE = 0.75  # of that white. Dimmer colours are kept, and brighter ones are compressed.
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
TO_SRGB = {  # of linear light, by the primaries
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0982]],
}
BAND = 2**15  # pixels that are mapped at once, so that their floats stay in the CPU's cache

Levels = Float[np.ndarray, " levels"]


def differs_from_srgb(transfer: int, primaries: int) -> bool:
    return transfer in (PQ, HLG) or primaries in TO_SRGB


def tone_map(
    pixels: UInt[np.ndarray, "height width 3"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Takes 8 or 16 bits. Any transfer function but PQ and HLG is read as sRGB's."""
    flat = pixels.reshape(-1, 3)
    bands = np.split(flat, range(BAND, len(flat), BAND))
    mapped = [_map_band(band.T, transfer, primaries).T for band in bands]
    return np.concatenate(mapped).reshape(pixels.shape)


def _map_band(
    signal: UInt[np.ndarray, "3 pixels"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "3 pixels"]:
    light = _light_of_levels(transfer, np.iinfo(signal.dtype).max).take(signal)
    if transfer == HLG:  # from the scene's light to that of a display of 1,000 cd/m²
        light *= 1000 / REFERENCE_WHITE * np.einsum("c,cp->p", LUMINANCE, light) ** 0.2
    if primaries in TO_SRGB:
        light = np.einsum("sc,cp->sp", np.array(TO_SRGB[primaries], np.float32), light)
    if transfer in (PQ, HLG):  # a pixel's three channels are scaled alike, which keeps its hue
        peak = np.maximum(light.max(axis=0), KNEE)
        light *= (KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))) / peak
    light = light.clip(0, 1)
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * srgb).astype(np.uint8)


@cache
def _light_of_levels(transfer: int, highest: int) -> Levels:
    to_light = {PQ: _pq_light, HLG: _hlg_light}.get(transfer, _srgb_light)
    return to_light(np.linspace(0, 1, highest + 1)).astype(np.float32)


def _pq_light(signal: Levels) -> Levels:
    """The perceptual quantizer's display light, by ITU-R BT.2100. The reference white is 1."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 / REFERENCE_WHITE * ratio ** (1 / 0.1593017578125)


def _hlg_light(signal: Levels) -> Levels:
    """Hybrid log-gamma's scene light, by ITU-R BT.2100. Its peak is 1."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def _srgb_light(signal: Levels) -> Levels:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
