"""Rotary positions on a picture's grid (RoPE; Su et al., arXiv 2104.09864)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vlmo_jax.models.config import VisionConfig

Angles = Float[Array, "tokens half_depth"]


def rotary_angles(vision: VisionConfig, positions: Int[Array | np.ndarray, "tokens"]) -> Angles:
    """Half of a head's pairs of channels turn with a patch's row, and half with its column:

        angle_i = coordinate · base^(-i / n),      i < n = depth / 4

    Any other token does not turn.
    """
    rotary, count = vision.rotary, vision.stack.width // vision.stack.heads // 4
    assert rotary
    coordinates = rotary.start + rotary.span * (np.arange(vision.grid) + rotary.shift) / vision.grid
    along_a_side = coordinates[:, None] * rotary.base ** -(np.arange(count) / count)
    rows, columns = np.divmod(np.arange(vision.grid**2), vision.grid)
    of_patches = np.concatenate([along_a_side[rows], along_a_side[columns]], axis=1)
    # The last row serves all that follows the patches, and NOWHERE.
    table = np.pad(of_patches, ((int(vision.class_token), 1), (0, 0)))
    return jnp.asarray(table, jnp.float32)[jnp.minimum(positions, len(table) - 1)]


def rotate(x: Float[Array, "batch tokens heads depth"], angles: Angles) -> Array:
    """Turns each pair of channels (i, i + depth / 2), so that q · k depends on their offset."""
    cos, sin = jnp.cos(angles)[:, None], jnp.sin(angles)[:, None]
    first, second = jnp.split(x, 2, axis=-1)
    turned = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(turned, axis=-1).astype(x.dtype)
