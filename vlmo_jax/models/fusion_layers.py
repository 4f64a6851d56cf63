"""Vision-language layers above any two towers, as VLMo has its own above its modality experts."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float, Int

from vlmo_jax.models.any_shape import grid_of
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import BLANK, FusionConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.fusion import SECOND_IMAGE_TYPE, Fusion, Side, Signs
from vlmo_jax.models.layers import (
    Hidden,
    RowKeys,
    Vectors,
    dense,
    dropout_scale,
    fold,
    replicate,
    unit,
)
from vlmo_jax.models.stack import Stack
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.tokens import Positions
from vlmo_jax.models.tower import Purpose
from vlmo_jax.models.vision_tower import Frames, middle_frame

PREFIX = "fusion/"  # of all its parameters' paths
MEAN, DEVIATION = "input_mean", "input_deviation"  # measured when a run starts, and never trained
TIMES = 4  # learned vectors, from a clip's start to its end
REGIONS = 7  # a side, in which an answer is looked for

place_vectors = nn.initializers.normal(0.3)


class Adapter(nn.Module):
    """From a tower's output to the fused stack's input:  W · dropout((x - mean) / deviation) + b.

    A tower's channels differ a hundredfold in size, and most of each is the same for all inputs.
    Dropout takes a channel from all of a row's tokens, since neighbours would fill in for one.
    """

    config: FusionConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "batch tokens channels"], keys: RowKeys = None) -> Hidden:
        channels = x.shape[-1:]
        mean = self.param(MEAN, nn.initializers.zeros, channels)
        x = (x - mean) / self.param(DEVIATION, nn.initializers.ones, channels)
        if keys is not None and self.config.dropout:
            x *= dropout_scale(keys, self.config.dropout, (1, *channels))
        return dense(self.config.stack.width, self.compute, "linear")(x).astype(jnp.float32)


class FusionLayers(Fusion):
    """A stack of its own, which reads what the towers make.

        picture   for each frame [vector; cell_1; ...; cell_n], and then the OCR's tokens
        text      word_i + tower_i, with the text's vector added to the first

    A cell is the mean of the tower's last patch tokens in one square of a coarse grid. A word is
    the text tower's embedding of it.
    """

    @property
    def config(self) -> FusionConfig:
        assert self.text_tower.config.fusion
        return self.text_tower.config.fusion

    @property
    def layers(self) -> Stack:
        return self.stack

    def setup(self) -> None:
        super().setup()
        config, compute, width = self.config, self.text_tower.compute, self.config.stack.width
        self.stack = Stack(config.stack, compute)
        self.cell, self.picture_vector = Adapter(config, compute), Adapter(config, compute)
        self.token, self.text_vector = Adapter(config, compute), Adapter(config, compute)
        self.word, self.written_word = Adapter(config, compute), Adapter(config, compute)
        self.blank = self.param("blank", place_vectors, (width,))
        self.word_places = self.param("word_places", place_vectors, (config.text_length, width))
        self.cell_places = self.param("cell_places", place_vectors, (1 + config.grid**2, width))
        self.times = self.param("times", place_vectors, (TIMES, width))
        if config.sign_slots:
            self.sign = dense(width, compute)

    # What the towers give.

    def seen(
        self, frames: Frames, keys: RowKeys, lower: Hidden | None
    ) -> tuple[Hidden, Hidden, Vectors]:
        """The cells, the finer regions and the vector of each frame, which are the rows."""
        tower, vision = self.vision_tower, self.vision_tower.config.vision_side
        x, vectors = tower.read(tower.above(tower.embed(frames), lower), keys)
        patches = x[:, int(vision.class_token) :][:, : vision.patches]
        grids = jnp.full((1, 2), vision.grid)
        if vision.max_patches:
            grids = grid_of(rearrange(frames, "b t ... -> (b t) ..."))
        cells = cell_shares(grids, vision.patches, self.config.grid) @ patches
        regions = cell_shares(grids, vision.patches, min(REGIONS, vision.grid)) @ patches
        return cells, regions, vectors

    def read(
        self, ids: TokenIds, lengths: Lengths, keys: RowKeys, lower: Hidden | None
    ) -> tuple[Hidden, Vectors]:
        """The last tokens and the vector of each text."""
        tower = self.text_tower
        x, vectors = tower.read(tower.above(tower.embed(ids, lengths, keys), lower), keys)
        return x[:, : self.config.text_length], vectors

    def standardised(self, picture_vector: Vectors) -> Vectors:
        measured = self.picture_vector.variables["params"]
        return (picture_vector - measured[MEAN]) / measured[DEVIATION]

    # What the stack takes.

    @nn.compact
    def picture(
        self,
        frames: Frames,
        keys: RowKeys = None,
        lower: Hidden | None = None,
        signs: Signs | None = None,
        second: bool = False,
    ) -> Side:
        if self.config.frames == 1:  # it has never seen a clip
            frames, lower = jax.tree.map(middle_frame, (frames, lower))
        count, width = frames.shape[1], self.config.stack.width
        keys = None if keys is None else jnp.repeat(keys, count)
        cells, regions, vectors = self.seen(frames, keys, lower)
        first = self.picture_vector(vectors[:, None], fold(keys, Purpose.PICTURE_VECTOR))
        x = jnp.concatenate([first, self.cell(cells, fold(keys, Purpose.CELLS))], axis=1)

        times = jax.image.resize(self.times, (count, width), "linear")
        x = rearrange(x + self.cell_places, "(b t) n d -> b t n d", t=count) + times[:, None]
        x = rearrange(x, "b t n d -> b (t n) d")
        if second:
            x += self.param(SECOND_IMAGE_TYPE, place_vectors, (width,))
        if signs:
            x = jnp.concatenate([x, self._sign_tokens(signs)], axis=1)
        vector = unit(rearrange(vectors, "(b t) d -> b t d", t=count).mean(axis=1))
        side = Side(x, vector=vector, signs=signs)
        if not self.text_tower.config.answers:  # nothing else reads the regions
            return side
        of_middle_frame = regions[count // 2 :: count]
        return side._replace(regions=self.vision_tower.each_alone(of_middle_frame))

    def _sign_tokens(self, signs: Signs) -> Hidden:
        """As in ViSTA, a token and its box.

        Each also holds the token before it, so a caption that has quoted one can find the next.
        """
        words = self._embedded(signs.tokens)
        before = jnp.pad(words[:, :-1], ((0, 0), (1, 0), (0, 0)))
        heights = signs.boxes[..., 3:] - signs.boxes[..., 1:2]
        prominence = heights / jnp.maximum(heights.max(axis=1, keepdims=True), 1e-6)
        facts = jnp.concatenate([signs.boxes, prominence, signs.starts[..., None]], axis=-1)
        # These six numbers are scaled up, or the embeddings' hundreds would drown them.
        facts = (2 * facts - 1) * words.shape[-1] ** 0.5 / 2
        return self.sign(jnp.concatenate([words, before, facts], axis=-1)).astype(jnp.float32)

    def _embedded(self, ids: TokenIds) -> Hidden:
        words = self.word(self.text_tower.word_embedding.lookup(jnp.maximum(ids, 0)))
        return jnp.where(ids[..., None] == BLANK, self.blank, words)

    def word_vectors(self) -> Float[Array, "words width"]:
        """An output vector for each word that it can write, made from the word's embedding."""
        embedded = self.text_tower.word_embedding.lookup(jnp.array([self.config.words]))
        return replicate(self.written_word(embedded)[0])

    def words(
        self,
        ids: TokenIds,
        lengths: Lengths | None,
        keys: RowKeys = None,
        positions: Positions | None = None,
    ) -> Side:
        """A text is cut to the stack's length."""
        if positions is None:
            ids = ids[:, : self.config.text_length]
            positions = jnp.arange(ids.shape[1])
        lengths = None if lengths is None else jnp.minimum(lengths, ids.shape[1])
        places = jnp.take(replicate(self.word_places), positions, axis=0)
        return Side(self._embedded(ids) + places, lengths)

    def text(
        self, ids: TokenIds, lengths: Lengths, keys: RowKeys = None, lower: Hidden | None = None
    ) -> Side:
        words = self.words(ids, lengths)
        if not self.text_tower.config.fuses_text_tower:
            return words
        tokens, vector = self.read(ids, lengths, keys, lower)
        if not self.config.text_tower:
            return words._replace(vector=vector)
        x = words.x + self.token(tokens, fold(keys, Purpose.TOKENS))
        x = x.at[:, :1].add(self.text_vector(vector[:, None], fold(keys, Purpose.TEXT_VECTOR)))
        return Side(x, words.lengths, vector)

    def pooled(self, picture: Side, text: Side, keys: RowKeys = None) -> Vectors:
        """Of the mean of the text's tokens, which learns sooner than a first token does."""
        assert text.lengths is not None
        count = text.x.shape[1]
        x = self.both_ways(picture, text, keys, slice(-count, None))
        is_text = jnp.arange(count) < text.lengths[:, None]
        return jnp.tanh(self.pooler(x.mean(axis=1, where=is_text[..., None])))


def cell_shares(
    grids: Int[Array, "batch 2"], patches: int, side: int
) -> Float[Array, "batch cells patches"]:
    """How much of each cell each patch covers. A padding patch lies below all cells."""
    rows, columns = grids[:, :1], grids[:, 1:]
    row, column = jnp.divmod(jnp.arange(patches), columns)

    def along(place: Array, count: Array) -> Float[Array, "batch side patches"]:
        start, end = (place / count * side)[:, None], ((place + 1) / count * side)[:, None]
        cell = jnp.arange(side)[:, None]
        return jnp.maximum(jnp.minimum(end, cell + 1) - jnp.maximum(start, cell), 0)

    shares = along(row, rows)[:, :, None] * along(column, columns)[:, None]
    return rearrange(shares, "b y x n -> b (y x) n")
