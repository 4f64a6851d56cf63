"""The tower of texts."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds, WordEmbedding
from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, dense, fold, unit
from vlmo_jax.models.pooling import TextPool
from vlmo_jax.models.tokens import (
    EVERY_TOKEN,
    FIRST_TOKEN,
    LANGUAGE,
    LAST_TOKEN,
    Positions,
    Tokens,
)
from vlmo_jax.models.tower import Among, Embedding, Paths, Purpose, Tower

Lengths = Int[Array, "batch"]


class TextTower(Tower):
    """BERT, or the text encoder of CLIP or SigLIP."""

    @staticmethod
    def paths(config: ModelConfig) -> Paths:
        shared = ("relative_bias/", "language_type") if config.is_mome else ()
        return Paths(
            embedding=("word_embedding/", *shared),
            stack="stack/" if config.is_mome else "text_stack/",
            pooling="text_pool/",
            projection="text_projection/",
        )

    @staticmethod
    def separable_layers(config: ModelConfig) -> int:
        stack = config.text_stack
        return stack.layers - (stack.vl_layers if config.second_pair else 0)

    def setup(self) -> None:
        text, compute, width = self.config.text_side, self.compute, self.stack.config.width
        self.word_embedding = WordEmbedding(text, width)
        self.text_pool = TextPool(text, compute)
        self.text_projection = dense(text.projection, compute, bias=text.projection_bias)
        self.vl_text_projection = dense(text.projection, compute, bias=False)
        if self.config.is_mome:
            self.own_type = self.param("language_type", nn.initializers.zeros, (width,))

    def __call__(
        self,
        ids: TokenIds,
        lengths: Lengths,
        keys: RowKeys = None,
        among: Among = None,
        lower: Hidden | None = None,
        second_pair: bool = False,
    ) -> Embedding:
        tokens = self.above(self.embed(ids, lengths, keys), lower)
        return self.upper(tokens, keys, among, second_pair)

    def embed(
        self,
        ids: TokenIds,
        lengths: Lengths | None,
        keys: RowKeys = None,
        positions: Positions | None = None,
    ) -> Tokens:
        """`positions` are the tokens' places in their text, where that is not their order."""
        x = self.word_embedding(ids, fold(keys, Purpose.DROPOUT), positions)
        # SigLIP was trained to read its padding.
        tokens = Tokens.of(LANGUAGE, x, lengths if self.config.text_side.mask_padding else None)
        positions = tokens.positions if positions is None else positions
        if self.config.is_mome:
            x, positions = x + self.own_type, self.config.vision_side.tokens + positions
        return tokens.replace(x=x, positions=positions)

    def pooled_tokens(self, tokens: Tokens, among: Among) -> slice:
        pooling = self.config.text_side.pooling
        if pooling == "last" and tokens.lengths is None:  # so all rows end at one place
            return LAST_TOKEN
        return FIRST_TOKEN if pooling == "first" and among is None else EVERY_TOKEN

    def vector(self, x: Hidden, tokens: Tokens, among: Among, second: bool = False) -> Vectors:
        text = self.config.text_side
        pooled = self.text_pool(x, self._weights(x, tokens.lengths, among))
        pooled = nn.relu(pooled) if text.projection_relu else pooled
        projection = self.vl_text_projection if second else self.text_projection
        return unit(projection(pooled) if text.projection else pooled)

    def last_tokens(self, ids: TokenIds, lengths: Lengths, keys: RowKeys) -> Hidden:
        return self.stack(self.embed(ids, lengths, keys), fold(keys, Purpose.DROP_PATH))

    def _weights(self, x: Hidden, lengths: Lengths | None, among: Among) -> Float[Array, "batch _"]:
        """Each token's share of the pooled vector. A tower that reads its last ignores `among`."""
        pooling, count = self.config.text_side.pooling, x.shape[1]
        if among is not None and pooling != "last":
            return among / jnp.maximum(among.sum(axis=1, keepdims=True), 1)
        if lengths is None or pooling == "first":
            return jnp.ones_like(x[..., 0]) / count
        place, length = jnp.arange(count), lengths[:, None]
        return place == length - 1 if pooling == "last" else (place < length) / length
