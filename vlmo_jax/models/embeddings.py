"""Pixels and token ids to the first layer's input."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from jaxtyping import Array, Bool, Float, Int, Key, UInt8

from vlmo_jax.models.any_shape import grid_of, resized_positions
from vlmo_jax.models.config import TextConfig, VisionConfig
from vlmo_jax.models.layers import (
    Compute,
    Dense,
    Hidden,
    RowKeys,
    dropout_scale,
    layer_norm,
    normal,
    replicate,
)
from vlmo_jax.models.tokens import Positions

Images = UInt8[Array, "batch height width 3"]
TokenIds = Int[Array, "batch length"]
PatchMask = Bool[Array, "batch patches"]


def patchify(images: Images, config: VisionConfig) -> Float[Array, "batch patches pixels"]:
    """Normalised patches in row-major order."""
    pixels = (images.astype(jnp.float32) / 255 - jnp.array(config.mean)) / jnp.array(config.std)
    if config.max_patches:
        return rearrange(pixels[:, 1:], "b n pixels c -> b n (pixels c)")
    side, pixels = config.patch_size, pixels[:, : config.covered, : config.covered]
    return rearrange(pixels, "b (y p) (x q) c -> b (y x) (p q c)", p=side, q=side)


def draw_kept_tokens(key: Key[Array, ""], config: VisionConfig) -> Int[Array, "kept"]:
    """Patch dropout: the places, in order, of a random share of patches and of all other tokens.

    All pictures of a step keep the same places, so that they still share one relative bias.
    """
    patches, first = config.patches, int(config.class_token)
    count = max(1, round(patches * (1 - config.patch_dropout)))
    chosen = jnp.sort(jax.random.permutation(key, patches)[:count])
    registers = jnp.arange(first + patches, config.tokens)
    return jnp.concatenate([jnp.arange(first), first + chosen, registers])


class PatchEmbedding(nn.Module):
    """The image of VLMo's "Input Representations", which is ViT's.

        H_0 = [v_[I_CLS]; V · patch_1; ...; V · patch_N] + V_pos

    For masked image modelling, one learned vector stands in for each `masked` patch.
    DINOv2's registers have no position, so they can go last, where they move no patch's place.
    """

    config: VisionConfig
    compute: Compute

    @nn.compact
    def __call__(self, images: Images, masked: PatchMask | None = None) -> Hidden:
        config, width = self.config, self.config.stack.width
        x = Dense(
            width,
            use_bias=config.patch_bias,
            compute=self.compute,
            kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
            name="patch",
        )(patchify(images, config)).astype(jnp.float32)
        if masked is not None:
            x = jnp.where(masked[..., None], self.param("mask_token", normal, (width,)), x)
        if config.class_token:
            token = self.param("class_token", normal, (width,))
            x = jnp.concatenate([repeat(token, "d -> b 1 d", b=x.shape[0]), x], axis=1)
        if config.absolute_positions:
            # As large as the patches' own vectors: from 0.02, where things are is learned late.
            shape = config.class_token + config.grid**2, width
            table = self.param("positions", nn.initializers.normal(0.5), shape)
            if config.max_patches:
                table = resized_positions(replicate(table), grid_of(images), config.max_patches)
            x += table
        if config.registers:
            registers = self.param("registers", normal, (config.registers, width))
            x = jnp.concatenate([x, repeat(registers, "n d -> b n d", b=x.shape[0])], axis=1)
        return layer_norm(config.stack.norm_eps, "norm")(x) if config.embedding_norm else x


class WordEmbedding(nn.Module):
    """The text of VLMo's "Input Representations", which is BERT's.

    H_0 = LN([w_[T_CLS]; w_1; ...; w_M; w_[T_SEP]] + T_pos + T_segment)
    """

    config: TextConfig
    width: int

    def setup(self) -> None:
        self.words = self.param("words", normal, (self.config.vocab_size, self.width))

    def lookup(self, tokens: TokenIds) -> Hidden:
        return jnp.take(replicate(self.words), tokens, axis=0)

    @nn.compact
    def __call__(
        self, tokens: TokenIds, keys: RowKeys = None, positions: Positions | None = None
    ) -> Hidden:
        config, x = self.config, self.lookup(tokens)
        if config.segment:
            x += self.param("segment", normal, (self.width,))
        if config.absolute_positions:
            table = self.param("positions", normal, (config.length, self.width))
            if positions is None:
                x += table[: tokens.shape[1]]
            else:
                x += jnp.take(replicate(table), positions, axis=0)
        if config.embedding_norm_eps:
            x = layer_norm(config.embedding_norm_eps, "norm")(x)
        if keys is not None and config.dropout:
            x *= dropout_scale(keys, config.dropout, x.shape[1:])
        return x
