"""What flows through a stack."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Int

from vlmo_jax.models.layers import Hidden
from vlmo_jax.models.space_time import Clip

VISION, LANGUAGE, VL = "vision", "language", "vl"
Segments = tuple[tuple[str, int], ...]  # (expert, length), in the order of the sequence
Positions = Int[Array | np.ndarray, "tokens"]

NOWHERE = -1  # the position of a token that is no part of a picture or a text, such as [FUS]
EVERY_TOKEN, FIRST_TOKEN, LAST_TOKEN = slice(None), slice(0, 1), slice(-1, None)


class Tokens(struct.PyTreeNode):
    """A batch of sequences, with all that a stack has to know of them.

    `positions` count through a whole picture's tokens and then, in a MoME, through a text's.
    """

    x: Hidden
    positions: Positions
    lengths: Int[Array, "batch"] | None  # the rest of a row is padding; None if there is none
    segments: Segments = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False, default=0)  # the layers that they have passed
    clip: Clip | None = struct.field(pytree_node=False, default=None)  # if the rows are frames

    @classmethod
    def of(cls, modality: str, x: Hidden, lengths: Int[Array, "batch"] | None = None) -> "Tokens":
        """One modality's tokens, in their order."""
        return cls(x, np.arange(x.shape[1]), lengths, ((modality, x.shape[1]),))

    @property
    def count(self) -> int:
        return self.x.shape[1]

    def followed_by(self, other: "Tokens") -> "Tokens":
        """Only `other` may have padding, which so stays last."""
        return Tokens(
            jnp.concatenate([self.x, other.x], axis=1),
            _joined(self.positions, other.positions),
            None if other.lengths is None else self.count + other.lengths,
            self.segments + other.segments,
        )

    def with_one_more(self, token: Hidden) -> "Tokens":
        """It goes last, to the last token's expert, and has no position."""
        *others, (expert, length) = self.segments
        return self.replace(
            x=jnp.concatenate([self.x, token], axis=1),
            positions=_joined(self.positions, np.array([NOWHERE])),
            segments=(*others, (expert, length + 1)),
        )


def _joined(first: Positions, second: Positions) -> Positions:
    """Positions that are known at tracing stay so, and cost the program nothing."""
    known = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return (np if known else jnp).concatenate([first, second])
