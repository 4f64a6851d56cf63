"""The model: one MoME stack or two towers, and the heads that its objectives need."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, Int, Key, UInt8

from vlmo_jax.models.attention import Gate
from vlmo_jax.models.config import FUSED_HEADS, ModelConfig
from vlmo_jax.models.embeddings import PatchEmbedding, PatchMask, TokenIds, WordEmbedding, patchify
from vlmo_jax.models.heads import Classifier, PatchHead, VisionPool, WordHead
from vlmo_jax.models.layers import Compute, Hidden, Params, RowKeys, dense, fold, unit
from vlmo_jax.models.relative_bias import RelativeBias
from vlmo_jax.models.scene_text import Aggregation, SceneText
from vlmo_jax.models.stack import EVERY_TOKEN, FIRST_TOKEN, LANGUAGE, VISION, Stack

Frames = UInt8[Array, "batch frames height width 3"]  # an image is a clip of one frame
Lengths = Int[Array, "batch"]
Vectors = Float[Array, "batch width"]
# Unit vectors, by head: "itc", "vl_itc" (VLMo's second) or "ftc" (ViSTA's [FUS]).
Embeddings = dict[str, Vectors]

# What a row's key is folded with.
DROPOUT, DROP_PATH, VL_DROP_PATH, SECOND_IMAGE, SCENE_TEXT = range(5)
MIN_TEMPERATURE = 0.01  # ViSTA's; VLMo has no bound


class Model(nn.Module):
    config: ModelConfig
    compute: Compute = Compute()

    def setup(self) -> None:
        config, compute = self.config, self.compute
        if vision := config.vision:
            self.patch_embedding = PatchEmbedding(vision, compute)
            self.stack = Stack(vision.stack, compute)
            self.relative_bias = RelativeBias(
                vision, config.text.relative_span if config.text else 0
            )
            self.vision_pool = VisionPool(vision, compute)
            self.vision_projection = dense(vision.projection, compute, bias=False)
            self.vl_vision_projection = dense(vision.projection, compute, bias=False)
            self.mim_head = PatchHead(config.codebook_size, compute)
            if config.scene_text:
                self.aggregation = Aggregation(config.scene_text, vision.stack, compute)
                self.fusion_projection = dense(config.embedding_width, compute, bias=False)
        if text := config.text:
            width = config.text_stack.width
            self.word_embedding = WordEmbedding(text, width)
            self.text_stack = Stack(text.stack, compute) if text.stack else self.stack
            self.text_projection = dense(text.projection, compute, bias=text.projection_bias)
            self.vl_text_projection = dense(text.projection, compute, bias=False)
            self.mlm_head = WordHead(text.vocab_size, compute)
            self.pooler = dense(width, compute)
            self.itm_head = dense(2, compute)
            self.vqa_head = Classifier(2 * width, len(config.answers), compute)
            self.nlvr2_head = Classifier(2 * width, 2, compute)
        # Only a shared stack has to be told what a token is.
        types = [LANGUAGE, VISION, "second_image"][: 2 + ("nlvr2" in config.heads)]
        self.types = {
            name: self.param(f"{name}_type", nn.initializers.zeros, (width,))
            for name in (types if config.is_mome else [])
        }
        self.log_scales: dict[str, Array] = {
            head: self.param(f"{head}_log_scale", nn.initializers.constant(-math.log(0.07)), ())
            for head in ("itc", "vl_itc")
            if head in config.heads
        }

    # The dual encoder.

    def encode_visual(
        self,
        frames: Frames,
        scene_text: SceneText | None = None,
        keys: RowKeys = None,
        vl: bool = False,
    ) -> Embeddings:
        """A clip's vector is the mean of its frames'. `vl` adds the second ITC's."""
        vision, count = self.config.vision_side, frames.shape[1]
        images = rearrange(frames, "b t h w c -> (b t) h w c")
        keys, scene_text = jax.tree.map(lambda a: jnp.repeat(a, count, 0), (keys, scene_text))
        outputs = FIRST_TOKEN if vision.pooling == "first" else EVERY_TOKEN
        x = self._typed(self.patch_embedding(images), VISION)
        projections = {"itc": self.vision_projection, "vl_itc": self.vl_vision_projection}
        vectors = {}
        if scene_text is None:
            passes = self._alone(x, VISION, None, keys, outputs, vl)
        else:
            image, fusion = self._aggregate(x, scene_text, keys)
            passes = {"itc": image}
            if "ftc" in self.config.heads:
                vectors["ftc"] = self.fusion_projection(fusion)
        for head, tokens in passes.items():
            pooled = self.vision_pool(tokens)
            vectors[head] = projections[head](pooled) if vision.projection else pooled
        return {
            head: unit(rearrange(unit(each), "(b t) d -> b t d", t=count).mean(axis=1))
            for head, each in vectors.items()
        }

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
        self, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None, vl: bool = False
    ) -> Embeddings:
        text = self.config.text_side
        lengths = lengths if text.mask_padding else jnp.full_like(lengths, tokens.shape[1])
        position, count = jnp.arange(tokens.shape[1]), lengths[:, None]
        outputs, weights = {
            "first": (FIRST_TOKEN, jnp.ones_like(count)),
            "last": (EVERY_TOKEN, position == count - 1),
            "mean": (EVERY_TOKEN, (position < count) / count),
        }[text.pooling]
        x = self._words(tokens, keys)
        projections = {"itc": self.text_projection, "vl_itc": self.vl_text_projection}
        embeddings = {}
        for head, hidden in self._alone(x, LANGUAGE, lengths, keys, outputs, vl).items():
            pooled = jnp.sum(hidden * weights[..., None], axis=1)
            embeddings[head] = unit(projections[head](pooled) if text.projection else pooled)
        return embeddings

    def inverse_temperature(self, head: str) -> Float[Array, ""]:
        log_scale = self.log_scales[head]
        if self.config.scene_text:  # the gradient passes the bound, where SigLIP and CLIP start
            log_scale -= jax.lax.stop_gradient(nn.relu(log_scale + math.log(MIN_TEMPERATURE)))
        return jnp.exp(log_scale)

    def visual_tokens(
        self, frames: Frames, keys: RowKeys = None, masked: PatchMask | None = None
    ) -> Hidden:
        x = self._typed(self.patch_embedding(middle_frame(frames), masked), VISION)
        return self._alone(x, VISION, None, keys)["itc"]

    def text_tokens(self, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None) -> Hidden:
        return self._alone(self._words(tokens, keys), LANGUAGE, lengths, keys)["itc"]

    # The fusion encoder.

    def fuse(
        self,
        frames: Frames,
        tokens: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
        image_type: str = VISION,
    ) -> Hidden:
        """The fused pass over [image; text]. The image goes first to keep padding last."""
        image = self._typed(self.patch_embedding(middle_frame(frames)), image_type)
        text = self._words(tokens, keys)
        return self.stack(
            jnp.concatenate([image, text], axis=1),
            ((VISION, image.shape[1]), (LANGUAGE, text.shape[1])),
            self._bias(image=True, length=text.shape[1]),
            image.shape[1] + lengths,
            fold(keys, DROP_PATH),
            joint=True,
            outputs=outputs,
        )

    def pooled(
        self,
        frames: Frames,
        tokens: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        image_type: str = VISION,
    ) -> Vectors:
        t_cls = self.config.vision_side.tokens
        fused = self.fuse(frames, tokens, lengths, keys, slice(t_cls, t_cls + 1), image_type)
        return jnp.tanh(self.pooler(fused[:, 0]))

    # The heads, each named after its objective. All return logits.

    def itm(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch 2"]:
        return self.itm_head(self.pooled(frames, tokens, lengths, keys)).astype(jnp.float32)

    def vqa(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch answers"]:
        return self.vqa_head(self.pooled(frames, tokens, lengths, keys))

    def nlvr2(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch 2"]:
        first = self.pooled(frames[:, :1], tokens, lengths, keys)
        second = self.pooled(
            frames[:, 1:], tokens, lengths, fold(keys, SECOND_IMAGE), "second_image"
        )
        return self.nlvr2_head(jnp.concatenate([first, second], axis=-1))

    def mlm(
        self,
        frames: Frames | None,
        tokens: TokenIds,
        lengths: Lengths,
        positions: Int[Array, "batch masked"],
        keys: RowKeys = None,
    ) -> Float[Array, "batch masked vocab"]:
        """Predicts the words at `positions`, from the text alone where there are no frames."""
        if frames is None:
            hidden = self.text_tokens(tokens, lengths, keys)
        else:
            text = slice(self.config.vision_side.tokens, None)
            hidden = self.fuse(frames, tokens, lengths, keys, text)
        return self.mlm_head(jnp.take_along_axis(hidden, positions[..., None], axis=1))

    def mim(
        self, frames: Frames, masked: PatchMask, keys: RowKeys = None
    ) -> tuple[Float[Array, "batch patches codes"], Int[Array, "batch patches"]]:
        """Each patch's predicted code, and its true one."""
        vision = self.config.vision_side
        hidden = self.visual_tokens(frames, keys, masked)[:, int(vision.class_token) :]
        return self.mim_head(hidden, patchify(middle_frame(frames), vision))

    def __call__(self) -> None:
        """Touches every parameter that the heads need, and so defines the parameter tree."""
        config, heads = self.config, self.config.heads
        side = config.vision.image_size if config.vision else 0
        frames = jnp.zeros((1, 2, side, side, 3), jnp.uint8)
        text = jnp.zeros((1, 2), jnp.int32), jnp.ones(1, jnp.int32)
        ocr = (
            SceneText(*text, jnp.zeros((1, 2, 4)), jnp.ones(1, bool)) if config.scene_text else None
        )
        if config.vision:
            self.encode_visual(frames, ocr, vl="vl_itc" in heads)
        if config.text:
            self.encode_text(*text, vl="vl_itc" in heads)
        if config.is_mome:
            self.fuse(frames, *text)
        for head in sorted(FUSED_HEADS.intersection(heads)):
            getattr(self, head)(frames, *text)
        if "mlm" in heads:
            self.mlm_head(jnp.zeros((1, 1, config.text_stack.width)))
        if "mim" in heads:
            self.mim(frames, jnp.zeros((1, config.vision_side.grid**2), bool))

    def _words(self, tokens: TokenIds, keys: RowKeys) -> Hidden:
        return self._typed(self.word_embedding(tokens, fold(keys, DROPOUT)), LANGUAGE)

    def _typed(self, x: Hidden, name: str) -> Hidden:
        return x + self.types[name] if self.types else x

    def _bias(self, image: bool, length: int) -> Float[Array, "layers heads tokens tokens"] | None:
        on_vision_stack = image or self.config.is_mome
        if on_vision_stack and self.config.vision_side.relative_bias:
            return self.relative_bias(image, length)
        return None

    def _aggregate(self, x: Hidden, ocr: SceneText, keys: RowKeys) -> tuple[Hidden, Vectors]:
        """ViSTA's pass over a picture: the image's tokens, and the fusion feature."""
        assert self.config.scene_text
        vision, tokens = self.config.vision_side, x.shape[1]
        first = vision.stack.layers - self.config.scene_text.layers
        bias, run = (
            self._bias(image=True, length=0),
            partial(self.stack, keys=fold(keys, DROP_PATH)),
        )
        x = run(x, ((VISION, tokens),), bias, layers=slice(first))
        bias = None if bias is None else jnp.pad(bias, ((0, 0), (0, 0), (0, 1), (0, 1)))
        outputs = slice(0, None, tokens) if vision.pooling == "first" else EVERY_TOKEN

        def vision_layer(x: Hidden, layer: int, gate: Gate) -> Hidden:
            layers = slice(first + layer, first + layer + 1)
            return run(x, ((VISION, tokens + 1),), bias, layers=layers, outputs=outputs, gate=gate)

        a, b = self.aggregation(x, vision_layer, ocr, fold(keys, SCENE_TEXT))
        return a[:, :-1], a[:, -1] + self.stack.finish(b)[:, 0]  # one final norm for both sides

    def _alone(
        self,
        x: Hidden,
        modality: str,
        lengths: Lengths | None,
        keys: RowKeys,
        outputs: slice = EVERY_TOKEN,
        vl: bool = False,
    ) -> dict[str, Hidden]:
        """The pass over one modality. With `vl` it forks where the VL experts begin."""
        image, tokens = modality == VISION, x.shape[1]
        stack = self.stack if image else self.text_stack
        run = partial(
            stack,
            segments=((modality, tokens),),
            bias=self._bias(image, 0 if image else tokens),
            lengths=lengths,
            keys=fold(keys, DROP_PATH),
            outputs=outputs,
        )
        if not vl:
            return {"itc": run(x)}
        fork = stack.config.layers - stack.config.vl_layers
        x, top = run(x, layers=slice(fork)), slice(fork, None)
        return {
            "itc": run(x, layers=top),
            "vl_itc": run(x, layers=top, joint=True, keys=fold(keys, VL_DROP_PATH)),
        }


def middle_frame(frames: Frames) -> UInt8[Array, "batch height width 3"]:
    return frames[:, frames.shape[1] // 2]


def initial_params(config: ModelConfig, key: Key[Array, ""]) -> Params:
    return dict(Model(config).init(key)["params"])


def param_shapes(config: ModelConfig) -> Params:
    return jax.eval_shape(lambda: initial_params(config, jax.random.key(0)))
