"""The model: the dual encoder, VLMo's fusion encoder, and the heads that its objectives need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Bool, Float, Int, Key, UInt8

from vlmo_jax.errors import UserError
from vlmo_jax.models.attention import mask_bias
from vlmo_jax.models.cached_layers import CachedLayers
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.dual_encoder import (
    DROP_PATH,
    SECOND_IMAGE,
    DualEncoder,
    Frames,
    Lengths,
    Vectors,
)
from vlmo_jax.models.embeddings import PatchMask, Positions, TokenIds, patchify
from vlmo_jax.models.heads import Classifier, PatchHead, WordHead
from vlmo_jax.models.layers import Hidden, Params, RowKeys, dense, fold
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.models.stack import EVERY_TOKEN, LANGUAGE, VISION

STANDARD_HEADS = ("mim_head", "mlm_head", "itm_head", "vqa_head", "nlvr2_head")


@dataclass(frozen=True, eq=False)
class ExtraHeads:
    """The modules that objectives bring, by name. Boxed, since Flax would rename a dict's."""

    modules: Mapping[str, nn.Module] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, module in self.modules.items():
            if not name.isidentifier() or not name.endswith("_head") or name in STANDARD_HEADS:
                raise UserError(
                    f"A head cannot be named {name!r}. Its name ends in _head, as in "
                    f"'colour_head', and is none of {', '.join(STANDARD_HEADS)}."
                )
            if not isinstance(module, nn.Module):
                raise UserError(f"The head {name!r} must be a module of flax.linen.")


NO_EXTRA_HEADS = ExtraHeads()
NO_CACHED_LAYERS = CachedLayers()


class Model(DualEncoder):
    """The dual encoder, with VLMo's fusion encoder and the heads on top of both.

    The fusion encoder is the same stack on [image; text]. Its lower layers send each part to its
    own expert, and its top layers send all to the vision-language expert. A classifier reads

        pooled = tanh(W · h_[T_CLS] + b)
    """

    extra_heads: ExtraHeads = NO_EXTRA_HEADS
    cached_layers: CachedLayers = NO_CACHED_LAYERS  # only a training step skips them

    def setup(self) -> None:
        super().setup()
        config, compute = self.config, self.compute
        self.mim_head = PatchHead(config.codebook_size, compute)
        if text := config.text:
            width = config.text_stack.width
            self.mlm_head = WordHead(text.vocab_size, compute)
            self.pooler = dense(width, compute)
            self.itm_head = dense(2, compute)
            self.vqa_head = Classifier(2 * width, len(config.answers), compute)
            self.nlvr2_head = Classifier(2 * width, 2, compute)
        for name, module in self.extra_heads.modules.items():
            setattr(self, name, module.copy())

    def visual_tokens(
        self, frames: Frames, keys: RowKeys = None, masked: PatchMask | None = None
    ) -> Hidden:
        """The last layer's tokens for a picture by itself, or for a clip's middle frame."""
        x = self._typed(self.patch_embedding(middle_frame(frames), masked), VISION)
        return self._encode_unimodal(x, VISION, None, keys).tokens

    def text_tokens(self, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None) -> Hidden:
        """The last layer's tokens for a text by itself."""
        if not self.config.text_side.mask_padding:  # SigLIP was trained to read its padding
            lengths = jnp.full_like(lengths, tokens.shape[1])
        return self._encode_unimodal(self._words(tokens, keys), LANGUAGE, lengths, keys).tokens

    # The fusion encoder.

    def patches(self, frames: Frames, image_type: str = VISION) -> Hidden:
        """What a picture brings to a fused pass. Several passes may share it."""
        x = self._typed(self.patch_embedding(middle_frame(frames)), image_type)
        return self._drop_patches(x)

    def fuse(
        self,
        frames: Frames,
        tokens: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
    ) -> Hidden:
        """The last layer's tokens for a picture and a text together, the picture's first."""
        return self._fused(self.patches(frames), tokens, lengths, keys, outputs)

    def _fused(
        self, image: Hidden, tokens: TokenIds, lengths: Lengths, keys: RowKeys, outputs: slice
    ) -> Hidden:
        """The fused pass over [image; text]. The image goes first to keep padding last."""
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

    def fuse_one_way(
        self,
        frames: Frames,
        tokens: TokenIds,
        positions: Positions,
        visible: Bool[Array, "length length"],
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
        hints: TokenIds | None = None,
    ) -> Hidden:
        """`fuse`, with a picture that sees only itself, as the source does in UniLM.

        Token i has the place `positions[i]`, which tokens may share. It sees the picture, and each
        token j for which `visible[i, j]` is true. With `hints`, its embedding is the mean of its
        own and that of `hints[:, i]`.
        """
        image, text = self.patches(frames), self._hinted_words(tokens, hints, positions, keys)
        patches, length = image.shape[1], text.shape[1]
        places = jnp.concatenate([jnp.arange(patches), patches + positions])
        sees_picture = jnp.ones((patches + length, patches), bool)
        sees_text = jnp.concatenate([jnp.zeros((patches, length), bool), visible])
        mask = mask_bias(jnp.concatenate([sees_picture, sees_text], axis=1))
        return self.stack(
            jnp.concatenate([image, text], axis=1),
            ((VISION, patches), (LANGUAGE, length)),
            self._bias_between(places, places) + mask,
            keys=fold(keys, DROP_PATH),
            joint=True,
            outputs=outputs,
        )

    def _hinted_words(
        self, tokens: TokenIds, hints: TokenIds | None, positions: Positions, keys: RowKeys = None
    ) -> Hidden:
        x = self._words(tokens, keys, positions)
        return x if hints is None else (x + self._words(hints, keys, positions)) / 2

    def _bias_between(
        self, queries: Int[Array, "queries"], keys: Int[Array, "keys"]
    ) -> Float[Array, "layers #heads queries keys"]:
        """The relative bias between these places of [image; text], or zeros if there is none."""
        bias = self._bias(image=True, length=self.config.text_side.length)
        if bias is None:
            return jnp.zeros((self.config.text_stack.layers, 1, len(queries), len(keys)))
        return bias[:, :, queries][..., keys]

    def pooled(self, image: Hidden, tokens: TokenIds, lengths: Lengths, keys: RowKeys) -> Vectors:
        t_cls = image.shape[1]
        fused = self._fused(image, tokens, lengths, keys, slice(t_cls, t_cls + 1))
        return jnp.tanh(self.pooler(fused[:, 0]))

    # The heads, each named after its objective. All return logits.

    def itm(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch 2"]:
        return self.itm_on_patches(self.patches(frames), tokens, lengths, keys)

    def itm_on_patches(
        self, image: Hidden, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch 2"]:
        return self.itm_head(self.pooled(image, tokens, lengths, keys)).astype(jnp.float32)

    def vqa(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch answers"]:
        return self.vqa_head(self.pooled(self.patches(frames), tokens, lengths, keys))

    def nlvr2(
        self, frames: Frames, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Float[Array, "batch 2"]:
        left, right = self.patches(frames[:, :1]), self.patches(frames[:, 1:], "second_image")
        first = self.pooled(left, tokens, lengths, keys)
        second = self.pooled(right, tokens, lengths, fold(keys, SECOND_IMAGE))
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
            text = slice(-tokens.shape[1], None)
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
            self.encode_visual(frames[:, :1], ocr, vl="vl_itc" in heads)
        if config.text:
            self.encode_text(*text, vl="vl_itc" in heads)
        if config.is_mome:
            self.fuse(frames, *text)
        if "itm" in heads:
            self.itm(frames, *text)
        if "nlvr2" in heads:
            self.nlvr2(frames, *text)
        if "vqa" in heads:
            self.vqa(frames, *text)
        if "mlm" in heads:
            self.mlm_head(jnp.zeros((1, 1, config.text_stack.width)))
        if "mim" in heads:
            self.mim(frames, jnp.zeros((1, config.vision_side.grid**2), bool))


def mask_hints(config: ModelConfig, words: TokenIds) -> TokenIds | None:
    """The `hints` of `fuse_one_way` for captioning's text: `words`, then a [MASK] for each.

    A word's hint is itself, and a mask's is the word before the one that it predicts. Without a
    hint a mask has to find that word by attention, which a new text side learns late.
    """
    return jnp.concatenate([words, words], axis=1) if config.text_side.hinted_masks else None


def middle_frame(frames: Frames) -> UInt8[Array, "batch height width 3"]:
    return frames[:, frames.shape[1] // 2]


def initial_params(config: ModelConfig, key: Key[Array, ""]) -> Params:
    """Zeros stand for the weights of extra heads, which only their objectives can start."""
    extra = {path: jnp.zeros(shape) for path, shape in config.extra_weights}
    return dict(Model(config).init(key)["params"]) | unflatten_dict(extra, sep="/")


@cache
def param_shapes(config: ModelConfig) -> Params:
    return jax.eval_shape(lambda: initial_params(config, jax.random.key(0)))
