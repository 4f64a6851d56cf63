"""Divided space-time attention: who sees whom in a clip.

A clip's frames lie side by side in the batch, so all else treats them as pictures. Each frame holds
a copy of the clip's one class token, and the copies stay equal.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from einops import rearrange, repeat
from jaxtyping import Array, Float

from vlmo_jax.models.attention import MASK_VALUE, Bias, Lengths, attend, attend_to_few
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
        self, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, causal: bool, cudnn: bool
    ) -> Heads:
        """A patch sees the class token, and its own place in every frame."""
        tokens = k.shape[1]

        def over_frames(x: Heads, with_class_token: bool = False) -> Array:
            """Each place's heads count as heads of their own, so that nothing is transposed."""
            frames = rearrange(x, "(b f) t h d -> b f (t h) d", f=self.frames)
            if not with_class_token:
                return frames
            first = repeat(x[:: self.frames, :1], "b 1 h d -> b 1 (t h) d", t=tokens)
            return jnp.concatenate([first, frames], axis=1)

        keys, values = over_frames(k, self.class_token), over_frames(v, self.class_token)
        mixed = (attend_to_few if cudnn else attend)(over_frames(q), keys, values)
        mixed = rearrange(mixed, "b f (t h) d -> (b f) t h d", t=tokens)
        return self._with_class_token(mixed, q, k, v, bias, lengths, cudnn)

    def across_space(
        self, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, causal: bool, cudnn: bool
    ) -> Heads:
        """A patch sees the class token, and every patch of its own frame."""
        mixed = attend(q, k, v, bias, lengths, causal, cudnn)
        if self.frames == 1:
            return mixed
        return self._with_class_token(mixed, q, k, v, bias, lengths, cudnn)

    def _with_class_token(
        self, mixed: Heads, q: Heads, k: Heads, v: Heads, bias: Bias, lengths: Lengths, cudnn: bool
    ) -> Heads:
        """The class token sees itself once, and all other tokens of all frames."""
        if not self.class_token:
            return mixed
        frames, (_, tokens, heads, _) = self.frames, k.shape
        frame, place = jnp.divmod(jnp.arange(frames * tokens), tokens)
        hidden = (place == 0) & (frame > 0)
        if lengths is not None:  # which is the same for all pictures
            hidden |= place >= lengths[0]
        scores = jnp.broadcast_to(jnp.where(hidden, MASK_VALUE, 0), (heads, 1, frames * tokens))
        if bias is not None:
            scores += jnp.tile(bias[:, :1], frames)
        k, v = (rearrange(x, "(b f) t h d -> b (f t) h d", f=frames) for x in (k, v))
        class_token = attend(q[::frames, :1], k, v, scores, cudnn=cudnn)
        first_place = jnp.arange(mixed.shape[1])[:, None, None] == 0
        return jnp.where(first_place, jnp.repeat(class_token, frames, axis=0), mixed)
