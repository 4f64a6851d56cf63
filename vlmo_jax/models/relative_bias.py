"""The learned bias on attention scores that gives BEiT and VLMo their sense of position."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Int

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import replicate
from vlmo_jax.models.tokens import Positions


def image_rows(grid: int) -> int:
    return (2 * grid - 1) ** 2 + 3


def _with_class_token(index: Int[np.ndarray, "n n"], rows: int) -> Int[np.ndarray, "n+1 n+1"]:
    """A table's last three rows are from the class token, to it, and from it to itself."""
    index = np.pad(index, ((1, 0), (1, 0)))
    index[0, :], index[:, 0], index[0, 0] = rows - 3, rows - 2, rows - 1
    return index


def image_index(grid: int) -> Int[np.ndarray, "tokens tokens"]:
    y, x = np.divmod(np.arange(grid**2), grid)
    down, across = y[:, None] - y + grid - 1, x[:, None] - x + grid - 1  # query minus key
    return _with_class_token(down * (2 * grid - 1) + across, image_rows(grid))


def text_index(length: int, span: int) -> Int[np.ndarray, "length length"]:
    position = np.arange(length - 1)
    return _with_class_token(position - position[:, None] + span - 2, 2 * span)  # key minus query


def joint_index(grid: int, length: int, span: int) -> Int[np.ndarray, "tokens tokens"]:
    """For [image; text], into the image, cross and text tables laid end to end."""
    image, rows = image_index(grid), image_rows(grid)
    to_image = np.full((length, len(image)), rows)
    return np.block([[image, to_image.T + 1], [to_image, text_index(length, span) + rows + 2]])


class RelativeBias(nn.Module):
    """BEiT's bias, as VLMo's release extends it to text: score(i, j) += table[offset(i, j)].

    Image, text and the pairs between them have a table each, so that each can be resized,
    imported or frozen by itself.
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self, queries: Positions, keys: Positions, layers: range
    ) -> Float[Array, "layers heads queries keys"]:
        grid, stack = self.config.vision_side.grid, self.config.vision_side.stack
        rows, index = {"image": image_rows(grid)}, image_index(grid)
        if self.config.is_mome:
            span = self.config.text_side.relative_span
            rows, index = rows | {"cross": 2, "text": 2 * span}, joint_index(grid, span, span)
        tables = [
            replicate(self.param(name, nn.initializers.zeros, (count, stack.layers, stack.heads)))
            for name, count in rows.items()
        ]
        # NOWHERE is the index's last row and column, which lead to a bias of 0.
        table = jnp.concatenate([*tables, jnp.zeros((1, stack.layers, stack.heads))])
        index = np.pad(index, (0, 1), constant_values=len(table) - 1)
        known = isinstance(queries, np.ndarray) and isinstance(keys, np.ndarray)
        offsets = (index if known else jnp.asarray(index))[queries[:, None], keys]
        return rearrange(table[:, layers.start : layers.stop][offsets], "q k l h -> l h q k")
