"""ViSTA: a scene-text encoder that meets the vision encoder only through the [FUS] token."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.attention import Gate
from vlmo_jax.models.config import SceneTextConfig, StackConfig, VisionConfig
from vlmo_jax.models.embeddings import WordEmbedding
from vlmo_jax.models.layers import Compute, Dense, Hidden, RowKeys, dense, fold, normal
from vlmo_jax.models.space_time import Clip
from vlmo_jax.models.stack import EVERY_TOKEN, FIRST_TOKEN, LANGUAGE, VISION, Biases, Stack

ENCODER, AGGREGATION = range(2)  # what a row's key is folded with


class SceneText(NamedTuple):
    """The words that OCR found. A picture with none still has its special tokens.

    `boxes` has a row for each token, or in late fusion for each word, and then zeros.
    """

    tokens: Int[Array, "batch length"]
    lengths: Int[Array, "batch"]
    boxes: Float[Array, "batch length 4"]
    found: Bool[Array, "batch"]


class Aggregated(NamedTuple):
    """What ViSTA's visual tower gives, after the final norm."""

    vision_tokens: Hidden  # V, or only its [IMG] token where the pooling reads no other
    fusion_token: Float[Array, "batch width"]  # F = V_FUS + S_FUS


class Aggregation(nn.Module):
    """ViSTA's "Vision and Scene Text Aggregation", in the top layers of a vision stack.

        [V_{l+1}; V_FUS] = VisionBlock_l([V_l; F_l])
        [S_{l+1}; S_FUS] = SceneTextBlock_l([S_l; F_l])
        F_{l+1} = V_FUS + S_FUS

    V is the picture's tokens, S its scene text's, and F the fusion token [FUS].
    """

    config: SceneTextConfig
    vision: VisionConfig
    compute: Compute

    @nn.compact
    def __call__(
        self,
        stack: Stack,
        v: Hidden,
        bias: Biases,
        clip: Clip | None,
        ocr: SceneText,
        vision_keys: RowKeys,
        ocr_keys: RowKeys,
    ) -> Aggregated:
        """Takes the embedded patches `v` through all of `stack`, the vision encoder."""
        config, blocks, tokens = self.config, self.vision.stack, v.shape[1]
        first = blocks.layers - config.layers
        v = stack(v, ((VISION, tokens),), bias, keys=vision_keys, layers=slice(first), clip=clip)
        s = self._encode(ocr, fold(ocr_keys, ENCODER))
        f = repeat(self.param("fusion_token", normal, (blocks.width,)), "d -> b 1 d", b=v.shape[0])

        # [FUS] goes last among the patches, where a gate can shut it out, and has no bias.
        vision_layers = partial(
            stack,
            segments=((VISION, tokens + 1),),
            bias=None if bias is None else jnp.pad(bias, ((0, 0), (0, 0), (0, 1), (0, 1))),
            keys=vision_keys,
            outputs=slice(0, None, tokens) if self.vision.pooling == "first" else EVERY_TOKEN,
            clip=clip,
        )
        # Among the words it goes first, so that padding stays last.
        scene_text_layers = partial(
            Stack(self._scene_text_blocks(), self.compute, name="side"),
            segments=((LANGUAGE, 1 + s.shape[1]),),
            lengths=1 + ocr.lengths,
            keys=fold(ocr_keys, AGGREGATION),
            outputs=FIRST_TOKEN,
        )
        for layer, gate in enumerate(self._gates()):
            own = slice(first + layer, first + layer + 1)
            v_and_f = vision_layers(jnp.concatenate([v, f], axis=1), layers=own, gate=gate)
            f_and_s = scene_text_layers(jnp.concatenate([f, s], 1), layers=slice(layer, layer + 1))
            v, v_fus = v_and_f[:, :-1], v_and_f[:, -1:]
            s_fus, s = f_and_s[:, :1], f_and_s[:, 1:]
            f = v_fus + s_fus
        # The vision stack's final norm, which V has been through, serves both sides.
        return Aggregated(v, (v_fus + stack.finish(s_fus))[:, 0])

    def _scene_text_blocks(self) -> StackConfig:
        """The vision side's shape, with weights of its own."""
        blocks = replace(self.vision.stack, layers=self.config.layers, final_norm=False)
        return replace(blocks, layer_scale=0.0, experts=True, vl_layers=0)

    def _gates(self) -> list[Gate]:
        if not self.config.gated:
            return [None] * self.config.layers
        shape = self.config.layers, self.vision.stack.heads
        return list(self.param("gates", nn.initializers.zeros, shape))

    def _encode(self, ocr: SceneText, keys: RowKeys) -> Hidden:
        """S_0 = BERT(words) + Linear(box), brought to the vision side's width."""
        encoder = self.config.encoder
        assert encoder.stack
        x = WordEmbedding(encoder, encoder.stack.width, name="word_embedding")(ocr.tokens)
        stack = Stack(encoder.stack, self.compute, name="text_stack")
        x = stack(x, ((LANGUAGE, x.shape[1]),), lengths=ocr.lengths, keys=keys)
        # Kaiming's rule, as in the release. With four inputs, `dense` would drown the words.
        kaiming = nn.initializers.kaiming_uniform()
        boxes = Dense(encoder.stack.width, compute=self.compute, kernel_init=kaiming, name="boxes")
        x += boxes(ocr.boxes)
        return dense(self.vision.stack.width, self.compute, "adapter")(x).astype(jnp.float32)
