"""The two sides of speed.py. A row is a function that sets work up and gives one step of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

VOCABULARY, TEXT_LENGTH, MASKED = 30_522, 40, 6
SIGLIP_VOCABULARY, SIGLIP_LENGTH = 32_000, 64
FRAMES = 4


@dataclass(frozen=True)
class Shape:
    """ViT-B/16's, unless a test or a profile asks for less."""

    batch: int
    width: int = 768
    layers: int = 12
    pixels: int = 224

    @property
    def heads(self) -> int:
        return max(self.width // 64, 1)

    @property
    def vl_layers(self) -> int:
        return max(self.layers // 6, 1)


class Work(NamedTuple):
    """One step of a row, and what is known of it before it is timed."""

    step: Callable[[], object]  # it may only start the work
    wait: Callable[[object], object] = lambda _: None
    facts: Mapping[str, float] = {}


def pictures(shape: Shape, frames: int = 1) -> np.ndarray:
    size = shape.batch, frames, shape.pixels, shape.pixels, 3
    return np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)


def pairs(shape: Shape, vocabulary: int, length: int) -> dict[str, np.ndarray]:
    """Both sides work on every token's place, however much of a caption is padding."""
    rng, rows = np.random.default_rng(1), np.arange(shape.batch)
    tokens = rng.integers(vocabulary, size=(shape.batch, length))
    return {
        "frames": pictures(shape),
        "tokens": tokens,
        "lengths": rng.integers(MASKED + 1, length + 1, size=shape.batch),
        "picture_id": rows,
        "text_id": rows,
        "masked_tokens": tokens[:, ::-1].copy(),
        "masked_positions": np.tile(np.arange(1, MASKED + 1), (shape.batch, 1)),
        "masked_labels": tokens[:, 1 : MASKED + 1].copy(),
    }
