"""The tower of pictures and clips."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, UInt8

from vlmo_jax.models.any_shape import grid_of
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import PatchEmbedding, PatchMask, draw_kept_tokens
from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, dense, fold, unit
from vlmo_jax.models.pooling import VisionPool
from vlmo_jax.models.space_time import Clip
from vlmo_jax.models.tokens import FIRST_TOKEN, VISION, Tokens
from vlmo_jax.models.tower import Among, Embedding, Paths, Purpose, Tower

Frames = UInt8[Array, "batch frames height width 3"]  # a picture is a clip of one frame
PATCH_DROPOUT = "patch_dropout"  # the Flax random stream that turns it on, with one key a step


class VisionTower(Tower):
    """ViT, with a row for each frame. A clip's vector is the mean of its frames'."""

    @staticmethod
    def paths(config: ModelConfig) -> Paths:
        bias = "relative_bias/" if config.is_mome else "relative_bias/image"
        time = (f"stack/layer_{n}/time_" for n in range(config.vision_side.stack.layers))
        return Paths(
            embedding=("patch_embedding/", bias, "vision_type"),
            stack="stack/",
            pooling="vision_pool/",
            projection="vision_projection/",
            additions=("stack/times", *time, "aggregation/", "fusion_projection/"),
        )

    @staticmethod
    def separable_layers(config: ModelConfig) -> int:
        stack = config.vision_side.stack
        forking = stack.vl_layers if config.second_pair else 0
        aggregating = config.scene_text.layers if config.scene_text else 0
        return stack.layers - max(forking, stack.time_layers, aggregating)

    def setup(self) -> None:
        vision, compute = self.config.vision_side, self.compute
        self.patch_embedding = PatchEmbedding(vision, compute)
        self.vision_pool = VisionPool(vision, compute)
        self.vision_projection = dense(vision.projection, compute, bias=vision.projection_bias)
        self.vl_vision_projection = dense(vision.projection, compute, bias=False)
        if self.config.is_mome:  # only a shared stack has to be told what a token is
            self.own_type = self.param("vision_type", nn.initializers.zeros, (vision.stack.width,))
        dropping = vision.patch_dropout and self.has_rng(PATCH_DROPOUT)
        self.kept = draw_kept_tokens(self.make_rng(PATCH_DROPOUT), vision) if dropping else None

    def __call__(
        self,
        frames: Frames,
        keys: RowKeys = None,
        among: Among = None,
        lower: Hidden | None = None,
        second_pair: bool = False,
    ) -> Embedding:
        count, tokens = frames.shape[1], self.embed(frames)
        tokens = self.thinned(tokens) if among is None else tokens
        keys = None if keys is None else jnp.repeat(keys, count)
        return mean_of_frames(
            self.upper(self.above(tokens, lower), keys, among, second_pair), count
        )

    def embed(
        self, frames: Frames, masked: PatchMask | None = None, image_type: Array | None = None
    ) -> Tokens:
        """In a MoME, an `image_type` takes the place of the tower's own."""
        vision = self.config.vision_side
        images = rearrange(frames, "b t ... -> (b t) ...")
        x = self.patch_embedding(images, masked)
        if self.config.is_mome:
            x += self.own_type if image_type is None else image_type
        clip = Clip(frames.shape[1], vision.class_token) if vision.stack.time_layers else None
        lengths = grid_of(images).prod(axis=1) if vision.max_patches else None
        return Tokens.of(VISION, x, lengths).replace(clip=clip)

    def embed_still(
        self, frames: Frames, masked: PatchMask | None = None, image_type: Array | None = None
    ) -> Tokens:
        """A clip's middle frame, as a picture that the layers across time leave alone."""
        return self.embed(middle_frame(frames), masked, image_type).replace(clip=None)

    def thinned(self, tokens: Tokens) -> Tokens:
        """Those that this step's patch dropout keeps."""
        if self.kept is None:
            return tokens
        x = tokens.x.at[:, self.kept].get(indices_are_sorted=True, unique_indices=True)
        lengths = None if tokens.lengths is None else jnp.searchsorted(self.kept, tokens.lengths)
        return Tokens.of(VISION, x, lengths).replace(positions=self.kept, clip=tokens.clip)

    def pooled_tokens(self, tokens: Tokens, among: Among) -> slice:
        vision = self.config.vision_side
        if vision.pooling == "first" and among is None:
            return FIRST_TOKEN
        return slice(tokens.count - vision.registers)

    def vector(self, x: Hidden, tokens: Tokens, among: Among, second: bool = False) -> Vectors:
        pooled = self.vision_pool(x, among, tokens.lengths)
        projection = self.vl_vision_projection if second else self.vision_projection
        return unit(projection(pooled) if self.config.vision_side.projection else pooled)

    def last_tokens(self, frames: Frames, keys: RowKeys, masked: PatchMask | None) -> Hidden:
        tokens = self.embed_still(frames, masked)
        outputs = slice(tokens.count - self.config.vision_side.registers)
        return self.stack(tokens, fold(keys, Purpose.DROP_PATH), outputs=outputs)

    def patch_vectors(self, frames: Frames, layers: int) -> Float[Array, "batch frames patches d"]:
        """Each patch after that many layers, pooled and projected as if it were all there is."""
        vision = self.config.vision_side
        x = self.stack.finish(self.stack(self.embed(frames), until=layers))
        patches = x[:, int(vision.class_token) : vision.tokens - vision.registers]
        return rearrange(self.each_alone(patches), "(b t) n d -> b t n d", t=frames.shape[1])

    def each_alone(self, x: Hidden) -> Float[Array, "batch tokens d"]:
        """The vector of each token, as in MaskCLIP (Zhou et al., arXiv 2112.01071)."""
        alone = rearrange(x, "b n d -> (b n) 1 d")
        copies = 1 + self.config.vision_side.class_token  # it is also its own class token
        alone = jnp.repeat(alone, copies, axis=1)
        vectors = self.vector(alone, Tokens.of(VISION, alone), among=None)
        return rearrange(vectors, "(b n) d -> b n d", n=x.shape[1])


def mean_of_frames(embedding: Embedding, frames: int) -> Embedding:
    def mean(each: Vectors) -> Vectors:
        return unit(rearrange(each, "(b t) d -> b t d", t=frames).mean(axis=1))

    return jax.tree.map(mean, embedding)


def middle_frame(frames: Frames) -> Frames:
    return frames[:, frames.shape[1] // 2, None]
