"""ViSTA's fusion for towers that already share one space, as SigLIP's do."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.layers import unit

MOST_WORDS = 9  # more add no length, so that a page of print still counts as a picture

Vectors = Float[Array, "batch width"]


def fuse_late(
    image: Vectors, scene_text: Vectors, boxes: Float[Array, "batch length 4"], gain: float
) -> Vectors:
    """The last sum of ViSTA's aggregation, F = V_FUS + S_FUS, with no layers before it.

        f = unit(v + gain · √n · unit(s))

    v is the image vector, and s the projected vector of the picture's n words. n unrelated unit
    vectors sum to a length of √n, so each word counts the same however many others there are.
    With no words, f is v. `boxes` holds a row for each word, and then zeros.
    """
    words = jnp.sum(jnp.abs(boxes).sum(axis=-1) > 0, axis=-1, keepdims=True)
    length = gain * jnp.sqrt(jnp.minimum(words, MOST_WORDS).astype(jnp.float32))
    return unit(image + length * unit(scene_text))
