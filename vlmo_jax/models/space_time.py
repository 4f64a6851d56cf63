"""Divided space-time attention: who sees whom in a clip.

A clip's frames lie side by side in the batch, so all else treats them as pictures. Each frame holds
a copy of the clip's one class token, and the copies stay equal.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from einops import rearrange, repeat
from jaxtyping import Array, Float

from vlmo_jax.models.attention import MASK_VALUE, Bias, Lengths, attend
from vlmo_jax.models.layers import Hidden

Heads = Float[Array, "clips*frames _ heads depth"]


@dataclass(frozen=True)
class Clip:
    """The attention patterns of Frozen-in-Time's space-time block, which OA-Trans uses.

    u = x + TimeAttention(LN(x))
    s = x + SpaceAttention(LN(u))
    """

    frames: int
    class_token: bool

    def enter(self, x: Hidden, times: Float[Array, "rows width"]) -> Hidden:
        """Tells patches their frame, and makes one class token out of the frames' own."""
        x = rearrange(x, "(b f) t d -> b f t d", f=self.frames)
        timed = (x + times[: self.frames, None]).astype(x.dtype)
        if self.class_token:
            timed = timed.at[:, :, 0].set(x[:, :, 0].mean(axis=1, keepdims=True))
        return rearrange(timed, "b f t d -> (b f) t d")

    def across_time(
        self, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, *_: bool
    ) -> Heads:
        """A patch sees the class token, and its own place in every frame."""
        tokens = k.shape[1]

        def by_place(x: Heads, with_class_token: bool = False) -> Array:
            places = rearrange(x, "(b f) t h d -> (b t) f h d", f=self.frames)
            if not with_class_token:
                return places
            first = repeat(x[:: self.frames, :1], "b 1 h d -> (b t) 1 h d", t=tokens)
            return jnp.concatenate([first, places], axis=1)

        mixed = attend(by_place(q), by_place(k, self.class_token), by_place(v, self.class_token))
        mixed = rearrange(mixed, "(b t) f h d -> (b f) t h d", t=tokens)
        return self._with_class_token(mixed, q, k, v, bias, lengths)

    def across_space(
        self, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, *options: bool
    ) -> Heads:
        """A patch sees the class token, and every patch of its own frame."""
        mixed = attend(q, k, v, bias, lengths, *options)
        return mixed if self.frames == 1 else self._with_class_token(mixed, q, k, v, bias, lengths)

    def _with_class_token(
        self, mixed: Heads, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths
    ) -> Heads:
        """The class token sees itself once, and all other tokens of all frames."""
        if not self.class_token:
            return mixed
        frames, place = self.frames, jnp.arange(k.shape[1])
        hidden = (place == 0) & (jnp.arange(frames)[:, None] > 0)
        if lengths is not None:
            hidden |= place >= lengths[::frames, None, None]
        scores = jnp.where(hidden, MASK_VALUE, 0).reshape(-1, 1, 1, frames * len(place))
        if bias is not None:
            scores += jnp.tile(bias[:, :1], frames)
        k, v = (rearrange(x, "(b f) t h d -> b (f t) h d", f=frames) for x in (k, v))
        return mixed.at[:, :1].set(jnp.repeat(attend(q[::frames, :1], k, v, scores), frames, 0))
