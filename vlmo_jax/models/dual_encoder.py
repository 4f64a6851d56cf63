"""The dual encoder: pictures, clips and texts, each by itself, to vectors in one space."""

import math
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int, UInt8

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import (
    PatchEmbedding,
    PatchMask,
    Positions,
    TokenIds,
    WordEmbedding,
    draw_kept_tokens,
)
from vlmo_jax.models.heads import TextPool, VisionPool
from vlmo_jax.models.late_fusion import fuse_late
from vlmo_jax.models.layers import Compute, Hidden, RowKeys, dense, fold, unit
from vlmo_jax.models.relative_bias import RelativeBias
from vlmo_jax.models.scene_text import Aggregation, SceneText
from vlmo_jax.models.space_time import Clip
from vlmo_jax.models.stack import (
    EVERY_TOKEN,
    FIRST_TOKEN,
    LANGUAGE,
    LAST_TOKEN,
    VISION,
    Biases,
    Stack,
)

Frames = UInt8[Array, "batch frames height width 3"]  # an image is a clip of one frame
Lengths = Int[Array, "batch"]
Vectors = Float[Array, "batch width"]
# Unit vectors, by the stored name of the projection head that made them: "itc" for retrieval,
# "vl_itc" for VLMo's second pair, and "ftc" for ViSTA's [FUS] token.
Embeddings = dict[str, Vectors]

# What a row's key is folded with.
DROPOUT, DROP_PATH, VL_DROP_PATH, SECOND_IMAGE, SCENE_TEXT = range(5)
PATCH_DROPOUT = "patch_dropout"  # the Flax random stream that turns it on, with one key a step
MIN_TEMPERATURE = 0.01  # ViSTA's; VLMo has no bound
FIRST_LOGIT_BIAS = -10.0  # SigLIP's: nearly all pairs of a batch do not match


class Unimodal(NamedTuple):
    """The last layer's tokens for one modality by itself."""

    tokens: Hidden  # through its own experts
    vl_tokens: Hidden | None = None  # through the vision-language experts in the top layers


class DualEncoder(nn.Module):
    """VLMo's dual encoder, and the two towers of ViSTA, OA-Trans, CLIP and SigLIP.

        v = unit(W_v · pool(Stack(patches)))        t = unit(W_t · pool(Stack(words)))

    A pair's score is v · t. In a MoME one stack serves both, each through its own experts.
    """

    config: ModelConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config, compute = self.config, self.compute
        dropping = config.vision and config.vision.patch_dropout and self.has_rng(PATCH_DROPOUT)
        self.kept = (
            draw_kept_tokens(self.make_rng(PATCH_DROPOUT), config.vision_side) if dropping else None
        )
        if vision := config.vision:
            self.patch_embedding = PatchEmbedding(vision, compute)
            self.stack = Stack(vision.stack, compute)
            self.relative_bias = RelativeBias(
                vision, config.text.relative_span if config.text else 0
            )
            self.vision_pool = VisionPool(vision, compute)
            self.vision_projection = dense(vision.projection, compute, bias=vision.projection_bias)
            self.vl_vision_projection = dense(vision.projection, compute, bias=False)
            if config.scene_text:
                self.aggregation = Aggregation(config.scene_text, vision, compute)
                self.fusion_projection = dense(config.embedding_width, compute, bias=False)
        if text := config.text:
            width = config.text_stack.width
            self.word_embedding = WordEmbedding(text, width)
            self.text_stack = Stack(text.stack, compute) if text.stack else self.stack
            self.text_pool = TextPool(text, compute)
            self.text_projection = dense(text.projection, compute, bias=text.projection_bias)
            self.vl_text_projection = dense(text.projection, compute, bias=False)
        # Only a shared stack has to be told what a token is.
        types = [LANGUAGE, VISION] if config.is_mome else []
        if "nlvr2" in config.heads:
            types.append("second_image")
        self.types = {
            name: self.param(f"{name}_type", nn.initializers.zeros, (width,)) for name in types
        }
        self.log_scales: dict[str, Array] = {
            head: self.param(f"{head}_log_scale", nn.initializers.constant(-math.log(0.07)), ())
            for head in ("itc", "vl_itc")
            if head in config.heads
        }
        if "sigmoid" in config.heads:
            self.itc_bias = self.param("itc_bias", nn.initializers.constant(FIRST_LOGIT_BIAS), ())

    def encode_visual(
        self,
        frames: Frames,
        scene_text: SceneText | None = None,
        keys: RowKeys = None,
        vl: bool = False,
        keep_patches: PatchMask | None = None,
    ) -> Embeddings:
        """A clip's vector is the mean of its frames'. `vl` adds the second ITC's.

        `keep_patches` are those that OA-Trans pools of its one-frame anchor.
        """
        reader = self.config.scene_text
        if scene_text is not None and reader and reader.late:
            image = self.encode_visual(frames, None, keys, keep_patches=keep_patches)["itc"]
            words = self.encode_text(scene_text.tokens, scene_text.lengths, fold(keys, SCENE_TEXT))
            projected = self.fusion_projection(words["itc"])
            return {"itc": image, "ftc": fuse_late(image, projected, scene_text.boxes, reader.gain)}

        count = frames.shape[1]
        keys, scene_text = jax.tree.map(lambda a: jnp.repeat(a, count, 0), (keys, scene_text))
        x, clip = self._patches(frames)
        x = self._drop_patches(x) if keep_patches is None else x
        vectors = {}
        if scene_text is None:
            reads_first = self.config.vision_side.pooling == "first" and keep_patches is None
            outputs = FIRST_TOKEN if reads_first else EVERY_TOKEN
            encoded = self._encode_unimodal(x, VISION, None, keys, outputs, vl, clip)
        else:
            bias, noise = self._bias(True, 0), (fold(keys, DROP_PATH), fold(keys, SCENE_TEXT))
            aggregated = self.aggregation(self.stack, x, bias, clip, scene_text, *noise)
            encoded = Unimodal(aggregated.vision_tokens)
            if "ftc" in self.config.heads:
                vectors["ftc"] = self.fusion_projection(aggregated.fusion_token)
        vectors["itc"] = self._project(self.vision_pool(encoded.tokens, keep_patches))
        if encoded.vl_tokens is not None:
            vectors["vl_itc"] = self.vl_vision_projection(self.vision_pool(encoded.vl_tokens))
        return {
            head: unit(rearrange(unit(each), "(b t) d -> b t d", t=count).mean(axis=1))
            for head, each in vectors.items()
        }

    def patch_vectors(self, frames: Frames, layers: int) -> Float[Array, "batch frames patches d"]:
        """Each patch after that many layers, pooled and projected as if it were all there is."""
        vision, (x, clip) = self.config.vision_side, self._patches(frames)
        segments, bias = ((VISION, vision.tokens),), self._bias(True, 0, whole=True)
        x = self.stack(x, segments, bias, layers=slice(layers), clip=clip)
        x = x if layers == vision.stack.layers else self.stack.finish(x)
        patches = x[:, int(vision.class_token) : vision.tokens - vision.registers]
        alone = rearrange(patches, "b n d -> (b n) 1 d")
        alone = jnp.repeat(alone, 1 + vision.class_token, axis=1)  # pooling skips a class token
        vectors = unit(self._project(self.vision_pool(alone)))
        return vectors.reshape(*frames.shape[:2], vision.grid**2, -1)

    def visual_vector(self, frames: Frames, *scene_text: Array) -> Vectors:
        """The one vector that retrieval ranks by. As in ViSTA, an average is not made unit."""
        if not self.config.scene_text:
            return self.encode_visual(frames)["itc"]
        ocr = SceneText(*scene_text)
        vectors, ranking = self.encode_visual(frames, ocr), self.config.scene_text.ranking
        if ranking == "image":
            return vectors["itc"]
        if ranking == "switch":
            return jnp.where(ocr.found[:, None], vectors["ftc"], vectors["itc"])
        return vectors["ftc"] if ranking == "fusion" else (vectors["ftc"] + vectors["itc"]) / 2

    def encode_text(
        self,
        tokens: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        vl: bool = False,
        words: Bool[Array, "batch length"] | None = None,
    ) -> Embeddings:
        """Tags give `words`, whose mean is read unless the tower reads its last token."""
        text = self.config.text_side
        lengths = lengths if text.mask_padding else jnp.full_like(lengths, tokens.shape[1])
        position, count = jnp.arange(tokens.shape[1]), lengths[:, None]
        outputs, weights = {
            "first": (FIRST_TOKEN, jnp.ones_like(count)),
            "last": (EVERY_TOKEN, position == count - 1),
            "mean": (EVERY_TOKEN, (position < count) / count),
        }[text.pooling]
        if text.pooling == "last" and not text.mask_padding:  # so all rows end at one place
            outputs, weights = LAST_TOKEN, jnp.ones_like(count)
        if words is not None and text.pooling != "last":
            outputs, weights = EVERY_TOKEN, words / jnp.maximum(words.sum(1, keepdims=True), 1)

        def vector(hidden: Hidden, projection: nn.Module) -> Vectors:
            pooled = self.text_pool(hidden, weights)
            pooled = nn.relu(pooled) if text.projection_relu else pooled
            return unit(projection(pooled) if text.projection else pooled)

        x = self._words(tokens, keys)
        encoded = self._encode_unimodal(x, LANGUAGE, lengths, keys, outputs, vl)
        vectors = {"itc": vector(encoded.tokens, self.text_projection)}
        if encoded.vl_tokens is not None:
            vectors["vl_itc"] = vector(encoded.vl_tokens, self.vl_text_projection)
        return vectors

    def inverse_temperature(self, head: str = "itc") -> Float[Array, ""]:
        """1 / τ, the learned factor on similarities. VLMo's second pair has its own, "vl_itc"."""
        log_scale = self.log_scales[head]
        if self.config.scene_text:  # the gradient passes the bound, where SigLIP and CLIP start
            log_scale -= jax.lax.stop_gradient(nn.relu(log_scale + math.log(MIN_TEMPERATURE)))
        return jnp.exp(log_scale)

    def logit_bias(self) -> Float[Array, ""]:
        """SigLIP's b, of the "sigmoid" head. A pair matches with chance sigmoid(v · t / τ + b)."""
        return self.itc_bias

    def _patches(self, frames: Frames) -> tuple[Hidden, Clip | None]:
        """A row per frame."""
        vision, images = self.config.vision_side, rearrange(frames, "b t h w c -> (b t) h w c")
        clip = Clip(frames.shape[1], vision.class_token) if vision.stack.time_layers else None
        return self._typed(self.patch_embedding(images), VISION), clip

    def _drop_patches(self, x: Hidden) -> Hidden:
        if self.kept is None:
            return x
        return x.at[:, self.kept].get(indices_are_sorted=True, unique_indices=True)

    def _project(self, pooled: Vectors) -> Vectors:
        return self.vision_projection(pooled) if self.config.vision_side.projection else pooled

    def _words(self, tokens: TokenIds, keys: RowKeys, positions: Positions | None = None) -> Hidden:
        return self._typed(self.word_embedding(tokens, fold(keys, DROPOUT), positions), LANGUAGE)

    def _typed(self, x: Hidden, name: str) -> Hidden:
        return x + self.types[name] if self.types else x

    def _bias(self, image: bool, length: int, whole: bool = False) -> Biases:
        """Over an image, a text of `length` tokens, or both. A `whole` image dropped no patches."""
        on_vision_stack = image or self.config.is_mome
        if on_vision_stack and self.config.vision_side.relative_bias:
            return self.relative_bias(image, length, None if whole or not image else self.kept)
        return None

    def _encode_unimodal(
        self,
        x: Hidden,
        modality: str,
        lengths: Lengths | None,
        keys: RowKeys,
        outputs: slice = EVERY_TOKEN,
        vl: bool = False,
        clip: Clip | None = None,
    ) -> Unimodal:
        """The pass over one modality. With `vl` it forks where the VL experts begin."""
        image, tokens = modality == VISION, x.shape[1]
        stack = self.stack if image else self.text_stack
        whole = image and tokens == self.config.vision_side.tokens
        if image and outputs == EVERY_TOKEN:
            outputs = slice(tokens - self.config.vision_side.registers)
        run = partial(
            stack,
            segments=((modality, tokens),),
            bias=self._bias(image, 0 if image else tokens, whole),
            lengths=lengths,
            keys=fold(keys, DROP_PATH),
            outputs=outputs,
            clip=clip,
        )
        if not vl:
            return Unimodal(run(x))
        fork = stack.config.layers - stack.config.vl_layers
        x, top = run(x, layers=slice(fork)), slice(fork, None)
        return Unimodal(
            run(x, layers=top), run(x, layers=top, joint=True, keys=fold(keys, VL_DROP_PATH))
        )
