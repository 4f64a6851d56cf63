"""ViSTA's fusion for towers that already share one space, as SigLIP's do."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, dense, fold, unit
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.models.text_tower import TextTower
from vlmo_jax.models.tower import Embedding, Purpose
from vlmo_jax.models.vision_tower import Frames, VisionTower

MOST_WORDS = 9  # more add no length, so that a page of print still counts as a picture


class LateFusion(nn.Module):
    """The caption encoder reads a picture's words, and the two sides meet only at the top."""

    vision: VisionTower
    text: TextTower

    @nn.compact
    def __call__(
        self, frames: Frames, ocr: SceneText, keys: RowKeys = None, lower: Hidden | None = None
    ) -> Embedding:
        config = self.vision.config
        assert config.scene_text
        image = self.vision(frames, keys, lower=lower).vector
        words = self.text(ocr.tokens, ocr.lengths, fold(keys, Purpose.SCENE_TEXT)).vector
        projection = dense(config.embedding_width, self.vision.compute, "fusion_projection", False)
        fusion = fuse_late(image, projection(words), ocr.boxes, config.scene_text.gain)
        return Embedding(image, fusion=fusion)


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
