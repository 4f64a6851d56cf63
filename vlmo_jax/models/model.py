"""The model: a tower for each modality, the pass over both, and the heads that objectives bring."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Key

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import PatchMask, TokenIds
from vlmo_jax.models.fusion import SharedStack, Side, Signs
from vlmo_jax.models.fusion_layers import PREFIX, FusionLayers
from vlmo_jax.models.late_fusion import LateFusion
from vlmo_jax.models.layers import Hidden, Params, RowKeys, Vectors
from vlmo_jax.models.relative_bias import RelativeBias
from vlmo_jax.models.rotary import rotary_angles
from vlmo_jax.models.scene_text import FusionToken, SceneText
from vlmo_jax.models.similarity import Similarity
from vlmo_jax.models.stack import Stack
from vlmo_jax.models.text_tower import Lengths, TextTower
from vlmo_jax.models.tokens import EVERY_TOKEN, Positions
from vlmo_jax.models.tower import Paths, Tower
from vlmo_jax.models.vision_tower import Frames, VisionTower

TOWERS: dict[str, type[Tower]] = {"vision": VisionTower, "text": TextTower}  # by config field


class CachedLayers(NamedTuple):
    """How many layers make the lower half of each tower."""

    vision: int = 0
    text: int = 0


@dataclass(frozen=True, eq=False)
class Heads:
    """The modules that objectives bring, by name. Boxed, since Flax would rename a dict's."""

    modules: Mapping[str, nn.Module] = field(default_factory=dict)


NO_HEADS, NO_CACHED_LAYERS = Heads(), CachedLayers()


class Model(nn.Module):
    """The dual encoder of all three papers, of CLIP and of SigLIP, and VLMo's fusion encoder.

    The towers share its scope, so their parameters lie side by side at the top of the tree. Each
    head is the attribute of its name.
    """

    config: ModelConfig
    compute: Compute = Compute()
    heads: Heads = NO_HEADS
    cached_layers: CachedLayers = NO_CACHED_LAYERS

    def setup(self) -> None:
        self.fusion: Any
        config, compute, cached = self.config, self.compute, self.cached_layers
        if vision := config.vision:
            self.relative_bias = RelativeBias(config) if vision.relative_bias else None
            rotary = partial(rotary_angles, vision) if vision.rotary else None
            self.stack = Stack(vision.stack, compute, self.relative_bias, rotary)
            self.vision_tower = VisionTower(config, compute, self.stack, cached.vision)
            nn.share_scope(self, self.vision_tower)
        if text := config.text:
            self.text_stack = Stack(text.stack, compute) if text.stack else self.stack
            self.text_tower = TextTower(config, compute, self.text_stack, cached.text)
            nn.share_scope(self, self.text_tower)
        if config.is_mome:
            self.fusion = SharedStack(self.vision_tower, self.text_tower)
            nn.share_scope(self, self.fusion)
        elif config.fusion:
            self.fusion = FusionLayers(self.vision_tower, self.text_tower)
        if config.scene_text:
            reader = LateFusion if config.scene_text.late else FusionToken
            self.scene_text_reader = reader(self.vision_tower, self.text_tower)
            nn.share_scope(self, self.scene_text_reader)
        self.similarity = Similarity(config)
        nn.share_scope(self, self.similarity)
        for name, head in self.heads.modules.items():
            setattr(self, name, head.copy(compute=compute) if _computes(head) else head.copy())

    # The dual encoder.

    def encode_visual(
        self, frames: Frames, *scene_text: Array, lower: Hidden | None = None
    ) -> Vectors:
        """The one vector that retrieval ranks by. As in ViSTA, an average is not made unit."""
        if not self.config.scene_text or not scene_text:
            return self.vision_tower(frames, lower=lower).vector
        ocr, ranking = SceneText(*scene_text), self.config.scene_text.ranking
        image, _, fusion = self.scene_text_reader(frames, ocr, lower=lower)
        if ranking == "image" or fusion is None:
            return image
        if ranking == "switch":
            return jnp.where(ocr.found[:, None], fusion, image)
        return fusion if ranking == "fusion" else (fusion + image) / 2

    def encode_text(self, ids: TokenIds, lengths: Lengths, lower: Hidden | None = None) -> Vectors:
        return self.text_tower(ids, lengths, lower=lower).vector

    def inverse_temperature(self, head: str = "itc") -> Float[Array, ""]:
        """1 / τ, the learned factor on similarities. VLMo's second pair has its own, "vl_itc"."""
        return self.similarity(f"{head}_log_scale")

    def logit_bias(self) -> Float[Array, ""]:
        """SigLIP's b. A pair matches with the chance sigmoid(v · t / τ + b)."""
        return self.similarity.bias

    # The last layer's tokens, for heads to read.

    def visual_tokens(
        self, frames: Frames, keys: RowKeys = None, masked: PatchMask | None = None
    ) -> Hidden:
        """Of a picture by itself, or of a clip's middle frame."""
        return self.vision_tower.last_tokens(frames, keys, masked)

    def text_tokens(self, tokens: TokenIds, lengths: Lengths, keys: RowKeys = None) -> Hidden:
        """Of a text by itself."""
        return self.text_tower.last_tokens(tokens, lengths, keys)

    def fuse(
        self,
        frames: Frames,
        tokens: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
    ) -> Hidden:
        """Of a picture and a text together, the picture's first."""
        picture, text = self.fusion.picture(frames, keys), self.fusion.text(tokens, lengths, keys)
        return self.fusion.both_ways(picture, text, keys, outputs)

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
        picture, words = (
            self.fusion.picture(frames, keys),
            self.hinted(tokens, positions, hints, keys),
        )
        return self.fusion.one_way(picture, words, positions, visible, keys, outputs)

    def hinted(
        self, tokens: TokenIds, positions: Positions, hints: TokenIds | None, keys: RowKeys = None
    ) -> Side:
        """The words of `fuse_one_way`, for a caller that has the picture's side already."""
        words = self.fusion.words(tokens, None, keys, positions)
        if hints is None:
            return words
        return Side((words.x + self.fusion.words(hints, None, keys, positions).x) / 2)

    def __call__(self) -> None:
        """Touches every parameter but the heads', and so defines the parameter tree."""
        config = self.config
        text = jnp.zeros((1, 2), jnp.int32), jnp.ones(1, jnp.int32)
        if config.text:
            self.text_tower(*text, second_pair=config.second_pair)
        if config.dual_encoder:
            self.inverse_temperature()
        if not config.vision:
            return
        frames = jnp.zeros((1, 1, *config.vision.frame_shape), jnp.uint8)
        if config.scene_text:
            ocr = SceneText(*text, jnp.zeros((1, 2, 4)), jnp.ones(1, bool))
            self.scene_text_reader(frames, ocr)
        else:
            self.vision_tower(frames, second_pair=config.second_pair)
        if config.is_mome or config.fusion:
            self.fuse(frames, *text)
        if config.fusion and config.fusion.words:
            self.fusion.word_vectors()
        if config.sign_slots:
            signs = Signs(text[0], jnp.zeros((1, 2, 4)), jnp.ones((1, 2), bool))
            self.fusion.picture(frames, signs=signs)


def _computes(head: nn.Module) -> bool:
    """A head with a `compute` field multiplies in the model's own number format."""
    return isinstance(getattr(head, "compute", None), Compute)


def tower_paths(config: ModelConfig) -> dict[str, Paths]:
    """Of each tower that the model has."""
    return {name: tower.paths(config) for name, tower in TOWERS.items() if getattr(config, name)}


def is_dual_encoders(path: str, config: ModelConfig) -> bool:
    """Whether a parameter of two towers is theirs, and not the fusion layers' or a head's."""
    return not path.startswith(PREFIX) and path not in dict(config.head_weights)


def with_rounded_kernels(params: Params, model: Model) -> Params:
    """The stacks' matrices in the type that they are multiplied in, so that no call rounds them."""
    weights = flatten_dict(params, sep="/")
    kernels = {
        path for tower in tower_paths(model.config).values() for path in tower.kernels(weights)
    }
    rounded = {path: weights[path].astype(model.compute.dtype) for path in kernels}
    return unflatten_dict(weights | rounded, sep="/")


def initial_params(config: ModelConfig, key: Key[Array, ""]) -> Params:
    """Zeros stand for the heads' weights, which only their objectives can start."""
    own = flatten_dict(Model(config).init(key)["params"], sep="/")
    heads = {path: jnp.zeros(shape) for path, shape in config.head_weights}
    return unflatten_dict(own | heads, sep="/")


@cache
def param_shapes(config: ModelConfig) -> Params:
    return jax.eval_shape(lambda: initial_params(config, jax.random.key(0)))
