"""Pictures that keep their shape, within a budget of patches (NaFlex; arXiv 2502.14786).

Each is packed into a frame of one size, so that batches have one shape, and all that carries or
hashes frames needs to know nothing of it:

    [ rows and columns | patch 1 | patch 2 | ... | zeros, up to the budget ]
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Int, UInt8

from vlmo_jax.models.config import VisionConfig

Packed = UInt8[np.ndarray, "1+max_patches pixels 3"]
Pixels = UInt8[np.ndarray, "height width 3"]

# The bounds and the end of transformers' search. Another would give some pictures another grid.
LEAST_ZOOM, MOST_ZOOM, TOLERANCE = 1e-6, 100.0, 1e-5


def largest_size(width: float, height: float, vision: VisionConfig) -> tuple[int, int]:
    """The width and height, in whole patches, of the largest copy that the budget allows."""
    side = vision.patch_size

    def grid(zoom: float) -> tuple[int, int]:
        return math.ceil(width * zoom / side), math.ceil(height * zoom / side)

    low, high = LEAST_ZOOM, MOST_ZOOM
    while high - low >= TOLERANCE:
        zoom = (low + high) / 2
        low, high = (zoom, high) if math.prod(grid(zoom)) <= vision.max_patches else (low, zoom)
    columns, rows = grid(low)
    return columns * side, rows * side


def pack(pixels: Pixels, vision: VisionConfig) -> Packed:
    side, frame = vision.patch_size, np.zeros(vision.frame_shape, np.uint8)
    patches = rearrange(pixels, "(y p) (x q) c -> y x (p q) c", p=side, q=side)
    rows, columns = patches.shape[:2]
    frame[0, :2, :2] = divmod(rows, 256), divmod(columns, 256)
    frame[1 : 1 + rows * columns] = rearrange(patches, "y x n c -> (y x) n c")
    return frame


def unpack(frame: Packed, vision: VisionConfig) -> Pixels:
    rows, columns = map(int, grid_of(frame))
    patches = frame[1 : 1 + rows * columns]
    return rearrange(patches, "(y x) (p q) c -> (y p) (x q) c", y=rows, p=vision.patch_size)


def grid_of(frames: UInt8[Array | np.ndarray, "*batch _ _ 3"]) -> Int[Array, "*batch 2"]:
    """The rows and the columns of each."""
    header = frames[..., 0, :2, :2].astype(np.int32)
    return 256 * header[..., 0] + header[..., 1]  # type: ignore[return-value]


def resized_positions(
    table: Float[Array, "side*side width"], grids: Int[Array, "batch 2"], count: int
) -> Float[Array, "batch count width"]:
    """The square table, resized to each picture's own grid by an antialiased bilinear filter."""
    side, (rows, columns) = math.isqrt(len(table)), jnp.split(grids, 2, axis=1)
    y, x = jnp.divmod(jnp.minimum(jnp.arange(count), rows * columns - 1), columns)

    def weights(index: Array, length: Array) -> Float[Array, "batch count side"]:
        step = (side / length)[..., None]
        distances = jnp.abs(jnp.arange(side) + 0.5 - (index[..., None] + 0.5) * step)
        triangle = jnp.maximum(1 - distances / jnp.maximum(step, 1), 0)
        return triangle / triangle.sum(axis=-1, keepdims=True)

    both = weights(y, rows)[..., :, None] * weights(x, columns)[..., None, :]
    return jnp.matmul(jax.lax.collapse(both, 2), table, precision=jax.lax.Precision.HIGHEST)
