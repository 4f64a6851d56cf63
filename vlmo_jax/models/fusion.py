"""VLMo's fusion encoder: the pass over a picture and a text together."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.models.attention import Bias, mask_bias
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, dense, fold
from vlmo_jax.models.stack import Stack
from vlmo_jax.models.text_tower import Lengths, TextTower
from vlmo_jax.models.tokens import EVERY_TOKEN, LANGUAGE, VISION, Positions, Tokens
from vlmo_jax.models.tower import Purpose
from vlmo_jax.models.vision_tower import Frames, VisionTower

SECOND_IMAGE_TYPE = "second_image_type"


class Signs(NamedTuple):
    """The words that OCR found in a picture, with a slot for each of their tokens."""

    tokens: Int[Array, "batch slots"]  # BLANK in an empty slot
    boxes: Float[Array, "batch slots 4"]  # of each token's word
    starts: Bool[Array, "batch slots"]  # whether a word begins in the slot


class Side(NamedTuple):
    """What a picture or a text brings to the fused pass. Many passes may share it."""

    x: Hidden
    lengths: Lengths | None = None  # of a text
    vector: Vectors | None = None  # the tower's own, where the pass runs above the towers
    signs: Signs | None = None  # of a picture, whose last tokens they are
    regions: Float[Array, "batch regions d"] | None = None  # the tower's vectors of its parts


class Fusion(nn.Module):
    """A stack on [image; text]. The image goes first, to keep padding last.

    Heads call only these methods, and so work on either subclass.
    """

    vision_tower: VisionTower
    text_tower: TextTower

    @property
    def layers(self) -> Stack:
        raise NotImplementedError

    def setup(self) -> None:
        self.pooler = dense(self.text_tower.config.fused_stack.width, self.text_tower.compute)

    def picture(
        self,
        frames: Frames,
        keys: RowKeys = None,
        lower: Hidden | None = None,
        signs: Signs | None = None,
        second: bool = False,
    ) -> Side:
        """`lower` is the frozen cache's entry. NLVR2's `second` picture has a type of its own."""
        raise NotImplementedError

    def words(
        self,
        ids: TokenIds,
        lengths: Lengths | None,
        keys: RowKeys = None,
        positions: Positions | None = None,
    ) -> Side:
        """Tokens of which none has seen another, so that some may be hidden from the rest."""
        raise NotImplementedError

    def text(
        self, ids: TokenIds, lengths: Lengths, keys: RowKeys = None, lower: Hidden | None = None
    ) -> Side:
        """A whole text."""
        return self.words(ids, lengths, keys)

    def picture_tokens(self, picture: Side) -> Tokens:
        return Tokens.of(VISION, picture.x)

    def text_tokens(self, text: Side, positions: Positions | None = None) -> Tokens:
        return Tokens.of(LANGUAGE, text.x, text.lengths)

    def __call__(
        self,
        tokens: Tokens,
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
        mask: Bias = None,
        slots: Positions | None = None,
    ) -> Hidden:
        keys = fold(keys, Purpose.DROP_PATH)
        return self.layers(tokens, keys, outputs=outputs, joint=True, mask=mask, slots=slots)

    def both_ways(self, picture: Side, text: Side, keys: RowKeys, outputs: slice) -> Hidden:
        return self(self.picture_tokens(picture).followed_by(self.text_tokens(text)), keys, outputs)

    def one_way(
        self,
        picture: Side,
        words: Side,
        positions: Positions,
        visible: Bool[Array, "length length"],
        keys: RowKeys,
        outputs: slice,
    ) -> Hidden:
        """The picture sees only itself. Word i sees it, and each word j with `visible[i, j]`."""
        first, second = self.picture_tokens(picture), self.text_tokens(words, positions)
        sees_picture = jnp.ones((first.count + second.count, first.count), bool)
        sees_words = jnp.concatenate([jnp.zeros((first.count, second.count), bool), visible])
        mask = mask_bias(jnp.concatenate([sees_picture, sees_words], axis=1))
        return self(first.followed_by(second), keys, outputs, mask[None])

    def pooled(self, picture: Side, text: Side, keys: RowKeys = None) -> Vectors:
        """What a classifier reads:  tanh(W · h_[T_CLS] + b), of the text's first token."""
        first = picture.x.shape[1]
        t_cls = self.both_ways(picture, text, keys, slice(first, first + 1))[:, 0]
        return jnp.tanh(self.pooler(t_cls))


class SharedStack(Fusion):
    """The paper's fusion encoder, which is the stack that both towers of a MoME share.

    Its lower layers send each part to its own expert, and its top layers send all to the
    vision-language expert. Of a clip it reads the middle frame.
    """

    @property
    def layers(self) -> Stack:
        return self.vision_tower.stack

    @nn.compact
    def picture(
        self,
        frames: Frames,
        keys: RowKeys = None,
        lower: Hidden | None = None,
        signs: Signs | None = None,
        second: bool = False,
    ) -> Side:
        tower, shape = self.vision_tower, (self.layers.config.width,)
        image_type = self.param(SECOND_IMAGE_TYPE, nn.initializers.zeros, shape) if second else None
        return Side(tower.thinned(tower.embed_still(frames, image_type=image_type)).x)

    def words(
        self,
        ids: TokenIds,
        lengths: Lengths | None,
        keys: RowKeys = None,
        positions: Positions | None = None,
    ) -> Side:
        return Side(self.text_tower.embed(ids, lengths, keys, positions).x, lengths)

    def picture_tokens(self, picture: Side) -> Tokens:
        tokens, kept = Tokens.of(VISION, picture.x), self.vision_tower.kept
        return tokens if kept is None else tokens.replace(positions=kept)

    def text_tokens(self, text: Side, positions: Positions | None = None) -> Tokens:
        places = np.arange(text.x.shape[1]) if positions is None else positions
        after_picture = self.vision_tower.config.vision_side.tokens + places
        return Tokens.of(LANGUAGE, text.x, text.lengths).replace(positions=after_picture)
