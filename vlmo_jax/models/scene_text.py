"""ViSTA: a scene-text encoder that meets the vision encoder only through the [FUS] token."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.config import SceneTextConfig, StackConfig
from vlmo_jax.models.embeddings import WordEmbedding
from vlmo_jax.models.layers import Compute, Hidden, RowKeys, dense, fold, normal
from vlmo_jax.models.stack import FIRST_TOKEN, LANGUAGE, Stack

ENCODER, AGGREGATION = range(2)  # what a row's key is folded with

# (tokens with [FUS] last, which aggregation layer, its gate) to that layer's output
VisionLayer = Callable[[Hidden, int, Float[Array, "heads"] | None], Hidden]


class SceneText(NamedTuple):
    """A picture with no OCR still has its special tokens, and takes the same path."""

    tokens: Int[Array, "batch length"]
    lengths: Int[Array, "batch"]
    boxes: Float[Array, "batch length 4"]
    found: Bool[Array, "batch"]


class Aggregation(nn.Module):
    config: SceneTextConfig
    vision: StackConfig
    compute: Compute

    @nn.compact
    def __call__(
        self, v: Hidden, vision_layer: VisionLayer, ocr: SceneText, keys: RowKeys = None
    ) -> tuple[Hidden, Float[Array, "batch 1 width"]]:
        """Runs the top layers. Gives the vision side's output, and the other side's [FUS]."""
        config, width = self.config, self.vision.width
        s = self._encode(ocr, fold(keys, ENCODER))
        f = repeat(self.param("fusion_token", normal, (width,)), "d -> b 1 d", b=len(v))
        shape = (config.layers, self.vision.heads)
        gates = self.param("gates", nn.initializers.zeros, shape) if config.gated else None
        blocks = replace(self.vision, layers=config.layers, final_norm=False, layer_scale=0.0)
        side = Stack(replace(blocks, experts=True, vl_layers=0), self.compute, name="side")

        for layer in range(config.layers):
            # Both sides read the same F. It goes first here, so that padding stays last.
            a = vision_layer(
                jnp.concatenate([v, f], axis=1), layer, None if gates is None else gates[layer]
            )
            b = side(
                jnp.concatenate([f, s], axis=1),
                ((LANGUAGE, 1 + s.shape[1]),),
                lengths=1 + ocr.lengths,
                keys=fold(keys, AGGREGATION),
                layers=slice(layer, layer + 1),
                outputs=FIRST_TOKEN,
            )
            v, s, f = a[:, :-1], b[:, 1:], a[:, -1:] + b[:, :1]  # F = V_FUS + S_FUS
        return a, b

    def _encode(self, ocr: SceneText, keys: RowKeys) -> Hidden:
        """S_0 = BERT(words) + Linear(box), brought to the vision side's width."""
        encoder = self.config.encoder
        assert encoder.stack
        x = WordEmbedding(encoder, encoder.stack.width, name="word_embedding")(ocr.tokens)
        stack = Stack(encoder.stack, self.compute, name="text_stack")
        x = stack(x, ((LANGUAGE, x.shape[1]),), lengths=ocr.lengths, keys=keys)
        x += dense(encoder.stack.width, self.compute, "boxes")(ocr.boxes)
        return dense(self.vision.width, self.compute, "adapter")(x).astype(jnp.float32)
