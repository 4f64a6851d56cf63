"""What all towers share. A tower takes one modality to unit vectors."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Bool

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Hidden, RowKeys, Vectors, fold
from vlmo_jax.models.stack import Stack
from vlmo_jax.models.tokens import EVERY_TOKEN, Tokens

Prefixes = tuple[str, ...]  # of parameters' paths
Among = Bool[Array, "batch tokens"] | None  # the patches or words that OA-Trans pools, or all


class Purpose(IntEnum):
    """What a pass folds a row's key with. Other numbers would change every run."""

    DROPOUT = 0
    DROP_PATH = 1
    VL_DROP_PATH = 2
    SECOND_IMAGE = 3
    SCENE_TEXT = 4
    # What fusion layers take of the towers:
    CELLS = 5
    PICTURE_VECTOR = 6
    TOKENS = 7
    TEXT_VECTOR = 8


class Embedding(NamedTuple):
    """The unit vectors of a batch of pictures, clips or texts."""

    vector: Vectors
    second: Vectors | None = None  # VLMo's, through the vision-language experts
    fusion: Vectors | None = None  # ViSTA's, which has read the scene text


class Paths(NamedTuple):
    """Where a tower's parameters lie. Freezing, LoRA, starting, mixing and the cache ask it."""

    embedding: Prefixes  # all that the first layer's input depends on
    stack: str
    pooling: str
    projection: str
    additions: Prefixes = ()  # what a run may add to a trained tower: time and scene text

    @property
    def trunk(self) -> Prefixes:
        """All that does not depend on the space that the vectors share with another tower's."""
        return *self.embedding, self.stack, self.pooling

    def lower(self, layers: int) -> Prefixes:
        """The embedding and so many layers."""
        return *self.embedding, *(f"{self.stack}layer_{n}/" for n in range(layers))

    def kernels(self, paths: Iterable[str]) -> list[str]:
        """The matrices of its layers, among `paths`."""
        return [path for path in paths if path.startswith(self.stack) and path.endswith("/kernel")]


class Tower(nn.Module):
    """An embedding, a stack, a pooling and a projection:

        v = unit(W · pool(Stack(embed(input))))

    The stack is given, since in a MoME two towers share one. Its first `cached_layers` are the
    lower half, whose output a run may keep in a cache, and the rest is the upper half.
    """

    config: ModelConfig
    compute: Compute
    stack: Stack
    cached_layers: int = 0

    @staticmethod
    def paths(config: ModelConfig) -> Paths:
        raise NotImplementedError

    @staticmethod
    def separable_layers(config: ModelConfig) -> int:
        """The most layers that the lower half can have: those that read one input, one way."""
        raise NotImplementedError

    def pooled_tokens(self, tokens: Tokens, among: Among) -> slice:
        """Those of the last layer that the pooling reads."""
        raise NotImplementedError

    def vector(self, x: Hidden, tokens: Tokens, among: Among, second: bool = False) -> Vectors:
        """Pools and projects `x`, which the stack has made of `tokens`."""
        raise NotImplementedError

    def lower(self, tokens: Tokens, among: Among = None) -> Hidden:
        outputs = EVERY_TOKEN if self.config.fusion else self.pooled_tokens(tokens, among)
        return self.stack(tokens, until=self.cached_layers, outputs=outputs)

    def above(self, tokens: Tokens, lower: Hidden | None) -> Tokens:
        """`tokens` as the lower half leaves them, if that is known. XLA then drops the rest."""
        if lower is None:
            return tokens
        return tokens.replace(x=lower.reshape(-1, *lower.shape[-2:]), depth=self.cached_layers)

    def read(self, tokens: Tokens, keys: RowKeys, among: Among = None) -> tuple[Hidden, Vectors]:
        """All of the last layer's tokens, and their vector."""
        x = self.stack(tokens, fold(keys, Purpose.DROP_PATH))
        return x, self.vector(x[:, self.pooled_tokens(tokens, among)], tokens, among)

    def upper(self, tokens: Tokens, keys: RowKeys, among: Among, second_pair: bool) -> Embedding:
        """With `second_pair`, the pass forks where the vision-language experts begin."""
        if self.config.fusion and tokens.depth:  # the cache then holds every token
            return Embedding(self.read(tokens, keys, among)[1])
        outputs, own_keys = self.pooled_tokens(tokens, among), fold(keys, Purpose.DROP_PATH)
        if not second_pair:
            x = self.stack(tokens, own_keys, outputs=outputs)
            return Embedding(self.vector(x, tokens, among))
        fork = self.stack.config.layers - self.stack.config.vl_layers
        tokens = tokens.replace(x=self.stack(tokens, own_keys, until=fork), depth=fork)
        own = self.stack(tokens, own_keys, outputs=outputs)
        joint = self.stack(tokens, fold(keys, Purpose.VL_DROP_PATH), outputs=outputs, joint=True)
        return Embedding(
            self.vector(own, tokens, among), self.vector(joint, tokens, among, second=True)
        )
