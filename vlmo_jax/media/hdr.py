"""High dynamic range (HDR) video, as phones record it, tone-mapped to ordinary sRGB pixels."""

import numpy as np
from jaxtyping import Float, UInt8, UInt16

PQ, HLG = 16, 18  # the codes of the two HDR transfer functions in ITU-T H.273
BT2020 = 9  # the code of the wide primaries
REFERENCE_WHITE = 203.0  # cd/m², which stands for an ordinary picture's white (ITU-R BT.2408)
KNEE = 0.75  # of that white. Dimmer colours are kept, and brighter ones are compressed.
LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)

Colours = Float[np.ndarray, "height width 3"]


def tone_map(
    pixels: UInt16[np.ndarray, "height width 3"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "height width 3"]:
    signal = pixels / np.float32(65535)
    light = (_pq_light(signal) if transfer == PQ else _hlg_light(signal)) / REFERENCE_WHITE
    if primaries == BT2020:
        light = np.maximum(light @ BT2020_TO_SRGB.T, 0)
    # A pixel's three channels are scaled alike, which keeps its hue.
    peak = np.maximum(light.max(axis=-1, keepdims=True), KNEE)
    light *= (KNEE + (1 - KNEE) * np.tanh((peak - KNEE) / (1 - KNEE))) / peak
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * srgb).astype(np.uint8)


def _pq_light(signal: Colours) -> Colours:
    """The perceptual quantizer's display light in cd/m², by ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_light(signal: Colours) -> Colours:
    """Hybrid log-gamma's light in cd/m² on a display of 1,000 cd/m², by ITU-R BT.2100."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ LUMINANCE)[..., None] ** 0.2
