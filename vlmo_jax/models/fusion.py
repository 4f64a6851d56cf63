"""VLMo's fusion encoder: the pass over a picture and a text together."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool

from vlmo_jax.models.attention import Bias, mask_bias
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, dense, fold
from vlmo_jax.models.text_tower import Lengths, TextTower
from vlmo_jax.models.tokens import EVERY_TOKEN, Positions, Tokens
from vlmo_jax.models.tower import Purpose
from vlmo_jax.models.vision_tower import Frames, VisionTower

SECOND_IMAGE_TYPE = "second_image_type"


class Fusion(nn.Module):
    """The stack that both towers share, on [image; text].

    Its lower layers send each part to its own expert, and its top layers send all to the
    vision-language expert. The image goes first, to keep padding last.
    """

    vision: VisionTower
    text: TextTower

    def setup(self) -> None:
        self.pooler = dense(self.vision.stack.config.width, self.vision.compute)

    @nn.compact
    def picture(self, frames: Frames, second: bool = False) -> Tokens:
        """What a picture brings, which several passes may share. NLVR2's `second` has a type."""
        shape = (self.vision.stack.config.width,)
        image_type = self.param(SECOND_IMAGE_TYPE, nn.initializers.zeros, shape) if second else None
        return self.vision.thinned(self.vision.embed_still(frames, image_type=image_type))

    def words(
        self, ids: TokenIds, positions: Positions, hints: TokenIds | None, keys: RowKeys = None
    ) -> Tokens:
        """Tokens at these places. With `hints`, each is the mean of itself and its hint."""
        words = self.text.embed(ids, None, keys, positions)
        if hints is None:
            return words
        return words.replace(x=(words.x + self.text.embed(hints, None, keys, positions).x) / 2)

    def __call__(
        self,
        tokens: Tokens,
        keys: RowKeys = None,
        outputs: slice = EVERY_TOKEN,
        mask: Bias = None,
        slots: Positions | None = None,
    ) -> Hidden:
        keys = fold(keys, Purpose.DROP_PATH)
        return self.vision.stack(tokens, keys, outputs=outputs, joint=True, mask=mask, slots=slots)

    def both_ways(
        self, picture: Tokens, ids: TokenIds, lengths: Lengths, keys: RowKeys, outputs: slice
    ) -> Hidden:
        return self(picture.followed_by(self.text.embed(ids, lengths, keys)), keys, outputs)

    def one_way(
        self,
        picture: Tokens,
        words: Tokens,
        visible: Bool[Array, "length length"],
        keys: RowKeys,
        outputs: slice,
    ) -> Hidden:
        sees_picture = jnp.ones((picture.count + words.count, picture.count), bool)
        sees_words = jnp.concatenate([jnp.zeros((picture.count, words.count), bool), visible])
        mask = mask_bias(jnp.concatenate([sees_picture, sees_words], axis=1))
        return self(picture.followed_by(words), keys, outputs, mask[None])

    def pooled(
        self, picture: Tokens, ids: TokenIds, lengths: Lengths, keys: RowKeys = None
    ) -> Vectors:
        """What a classifier reads:  tanh(W · h_[T_CLS] + b)."""
        t_cls = slice(picture.count, picture.count + 1)
        return jnp.tanh(self.pooler(self.both_ways(picture, ids, lengths, keys, t_cls)[:, 0]))
