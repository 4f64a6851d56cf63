"""ViSTA: a scene-text encoder that meets the vision encoder only through the [FUS] token."""

from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import repeat
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.attention import Gate
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import SceneTextConfig, StackConfig, VisionConfig
from vlmo_jax.models.embeddings import WordEmbedding
from vlmo_jax.models.layers import Dense, Hidden, RowKeys, Vectors, dense, fold, normal, unit
from vlmo_jax.models.stack import Stack
from vlmo_jax.models.text_tower import TextTower
from vlmo_jax.models.tokens import EVERY_TOKEN, FIRST_TOKEN, LANGUAGE, Tokens
from vlmo_jax.models.tower import Embedding, Purpose
from vlmo_jax.models.vision_tower import Frames, VisionTower, mean_of_frames

ENCODER, AGGREGATION = range(2)  # what a row's key is folded with


class SceneText(NamedTuple):
    """The words that OCR found. A picture with none still has its special tokens.

    `boxes` has a row for each token, or in late fusion for each word, and then zeros.
    """

    tokens: Int[Array, "batch length"]
    lengths: Int[Array, "batch"]
    boxes: Float[Array, "batch length 4"]
    found: Bool[Array, "batch"]


def in_encoder(path: str) -> str:
    """Where the scene-text encoder has what a text tower has at `path`."""
    return f"aggregation/{path}"


class FusionToken(nn.Module):
    """The vision tower, with the scene text aggregated into its top layers."""

    vision: VisionTower
    text: TextTower  # which it leaves alone, since the scene text has an encoder of its own

    @nn.compact
    def __call__(
        self, frames: Frames, ocr: SceneText, keys: RowKeys = None, lower: Hidden | None = None
    ) -> Embedding:
        tower, config, count = self.vision, self.vision.config, frames.shape[1]
        assert config.scene_text
        keys, ocr = jax.tree.map(lambda each: jnp.repeat(each, count, axis=0), (keys, ocr))
        tokens = tower.above(tower.thinned(tower.embed(frames)), lower)
        aggregate = Aggregation(
            config.scene_text, config.vision_side, tower.compute, name="aggregation"
        )
        v, f = aggregate(tower.stack, tokens, ocr, keys)
        projection = dense(config.embedding_width, tower.compute, "fusion_projection", bias=False)
        fusion = unit(projection(f)) if config.fusion_vector else None
        return mean_of_frames(Embedding(tower.vector(v, tokens, None), fusion=fusion), count)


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
        self, stack: Stack, patches: Tokens, ocr: SceneText, keys: RowKeys
    ) -> tuple[Hidden, Vectors]:
        """Takes `patches` through the rest of `stack`, the vision encoder. Gives V and F.

        V is only the [IMG] token where the pooling reads no other.
        """
        vision_keys, ocr_keys = fold(keys, Purpose.DROP_PATH), fold(keys, Purpose.SCENE_TEXT)
        side = Stack(self._scene_text_blocks(), self.compute, name="side")
        side_keys = fold(ocr_keys, AGGREGATION)
        first = stack.config.layers - self.config.layers
        read = slice(0, None, patches.count) if self.vision.pooling == "first" else EVERY_TOKEN

        v = stack(patches, vision_keys, until=first)
        s = self._encode(ocr, fold(ocr_keys, ENCODER))
        f = repeat(self.param("fusion_token", normal, v.shape[-1:]), "d -> b 1 d", b=v.shape[0])
        for layer, gate in enumerate(self._gates()):
            # [FUS] goes last among the patches, where a gate can shut it out.
            v_in = patches.replace(x=v, depth=first + layer).with_one_more(f)
            v_and_f = stack(v_in, vision_keys, until=first + layer + 1, outputs=read, gate=gate)
            # Among the words it goes first, so that padding stays last.
            s_in = Tokens.of(LANGUAGE, jnp.concatenate([f, s], axis=1), 1 + ocr.lengths)
            f_and_s = side(
                s_in.replace(depth=layer), side_keys, until=layer + 1, outputs=FIRST_TOKEN
            )
            v, v_fus = v_and_f[:, :-1], v_and_f[:, -1:]
            s_fus, s = f_and_s[:, :1], f_and_s[:, 1:]
            f = v_fus + s_fus
        # The vision stack's final norm serves both sides.
        return stack.finish(v), (stack.finish(v_fus) + stack.finish(s_fus))[:, 0]

    def _scene_text_blocks(self) -> StackConfig:
        """The vision side's shape, with weights of its own."""
        blocks = replace(self.vision.stack, layers=self.config.layers, final_norm=False)
        return replace(blocks, layer_scale=0.0, experts=True, vl_layers=0, key_bias=False)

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
        x = stack(Tokens.of(LANGUAGE, x, ocr.lengths), keys)
        # Kaiming's rule, as in the release. With four inputs, `dense` would drown the words.
        kaiming = nn.initializers.kaiming_uniform()
        boxes = Dense(encoder.stack.width, compute=self.compute, kernel_init=kaiming, name="boxes")
        x += boxes(ocr.boxes)
        return dense(self.vision.stack.width, self.compute, "adapter")(x).astype(jnp.float32)
