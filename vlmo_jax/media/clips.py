"""Which of a clip's frames a model sees, by Frozen-in-Time's rule: one of each equal segment."""

import numpy as np

from vlmo_jax.models.config import VisionConfig

CLIP_FRAMES, MAX_FRAMES = 4, 1024
DETECTED_FRAMES = 8  # evenly spaced frames of a clip, in which objects are looked for


def default_frames(vision: VisionConfig | None) -> int:
    return (vision and vision.stack.frames) or CLIP_FRAMES


def sample_indices(total: int, count: int, rng: np.random.Generator | None = None) -> list[int]:
    """A random frame of each segment, or without `rng` its middle one.

    A clip with fewer than `count` frames repeats them evenly, as if played slowly.
    """
    if total < count:
        return [(2 * span + 1) * total // (2 * count) for span in range(count)]
    edges = np.arange(count + 1) * total // count
    first, beyond = edges[:-1], edges[1:]
    return (rng.integers(first, beyond) if rng else (first + beyond - 1) // 2).tolist()
