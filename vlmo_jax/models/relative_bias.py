"""The learned bias on attention scores that gives BEiT and VLMo their sense of position."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Int

from vlmo_jax.models.config import VisionConfig
from vlmo_jax.models.layers import replicate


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

    config: VisionConfig
    span: int

    @nn.compact
    def __call__(
        self, image: bool, length: int, kept: Int[Array, "kept"] | None = None
    ) -> Float[Array, "layers heads tokens tokens"]:
        """The bias over an image or its `kept` tokens, a text of `length` tokens, or both."""
        grid, stack = self.config.grid, self.config.stack
        rows = {"image": image_rows(grid), "cross": 2, "text": 2 * self.span}
        if image and length:
            names, index = list(rows), joint_index(grid, length, self.span)
        elif image:
            names, index = ["image"], image_index(grid)
        else:
            names, index = ["text"], text_index(length, self.span)
        tables = [
            self.param(name, nn.initializers.zeros, (rows[name], stack.layers, stack.heads))
            for name in names
        ]
        table, offsets = jnp.concatenate([replicate(each) for each in tables]), jnp.asarray(index)
        if kept is not None:
            places = jnp.concatenate([kept, self.config.tokens + jnp.arange(length)])
            offsets = offsets[places[:, None], places]
        return rearrange(table[offsets], "q k l h -> l h q k")
