"""Each picture's hardest wrong captions, from one sweep over the scores, a tile at a time.

The captions that score highest for a picture are often right for it, though nobody paired them.
So a negative has to score below the picture's own captions, as in the positive-aware mining of
NV-Retriever (Moreira et al., 2024):

    t is a negative of v  only if  v · t < min over v's own captions c of (v · c) - margin
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vlmo_jax.data.messages import progress
from vlmo_jax.inference.small_vectors import Vectors

TILE = 2048  # the most vectors along each side of a tile
NONE = -1  # in place of a text's number
ROUNDING = 1e-4  # of a cosine; even with no margin, a picture's own caption is over its ceiling

Numbers = Int[np.ndarray, "pairs"]
Ceilings = Float[np.ndarray, "pictures"]
Best = tuple[Float[Array, "pictures count"], Int[Array, "pictures count"]]  # scores, and texts


def ceilings_of(
    pictures: Vectors, texts: Vectors, owners: Numbers, captions: Numbers, margin: float
) -> Ceilings:
    """Text `captions[n]` belongs to picture `owners[n]`. The margin is one of cosines."""
    lowest = np.full(len(pictures), np.inf, np.float32)
    for start in range(0, len(owners), TILE):
        own, theirs = owners[start : start + TILE], captions[start : start + TILE]
        np.minimum.at(lowest, own, np.sum(pictures[own] * texts[theirs], axis=1))
    return lowest - max(margin, ROUNDING)


def hardest(
    pictures: Vectors, texts: Vectors, ceilings: Ceilings, count: int
) -> Int[np.ndarray, "pictures count"]:
    """The texts that score highest under each picture's ceiling, best first, and then NONE."""
    height, width = min(TILE, len(pictures)), max(count, min(TILE, len(texts)))
    strips = [
        jax.device_put(_padded(texts[left : left + width], width))
        for left in range(0, len(texts), width)
    ]
    found = []
    for top in progress(range(0, len(pictures), height), "Mining", "tiles"):
        rows = jax.device_put(
            [_padded(x[top : top + height], height) for x in (pictures, ceilings)]
        )
        best = np.full((height, count), -np.inf, np.float32), np.full((height, count), NONE)
        for number, strip in enumerate(strips):
            # Without the wait, tiles would pile up in the device's queue.
            best = jax.block_until_ready(_with_tile(best, *rows, strip, number * width))
        scores, numbers = best
        found.append(np.where(np.isfinite(scores), numbers, NONE))
    return np.concatenate(found)[: len(pictures)]


@jax.jit
def _with_tile(
    best: Best,
    pictures: Float[Array, "pictures width"],
    ceilings: Float[Array, "pictures"],
    texts: Float[Array, "texts width"],
    first_text: int,
) -> Best:
    """The best of those so far, and of one more strip of texts."""
    count = best[0].shape[1]
    scores = jnp.matmul(pictures, texts.T, precision=jax.lax.Precision.HIGHEST)
    scores, places = jax.lax.top_k(jnp.where(scores < ceilings[:, None], scores, -jnp.inf), count)
    numbers = jnp.hstack([best[1], first_text + places])
    scores, places = jax.lax.top_k(jnp.hstack([best[0], scores]), count)
    return scores, jnp.take_along_axis(numbers, places, axis=1)


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    """All tiles have one shape, which is compiled once. NaN is under no ceiling."""
    return np.concatenate([rows, np.full((size - len(rows), *rows.shape[1:]), np.nan, rows.dtype)])
