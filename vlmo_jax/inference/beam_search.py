"""Beam search over a batch, as one loop that can be jitted. With one beam it is greedy search."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

PerBeam = Int[Array, "batch beams"]
Place = Int[Array, ""]
Logits = Float[Array, "batch beams vocab"]
# (state, each beam's newest token, the beam that it grew from, that token's place) to the logits
# of the next token, and the next state.
Predict = Callable[[Any, PerBeam, PerBeam, Place], tuple[Logits, Any]]


class Beams(NamedTuple):
    """Each row's most probable texts so far, the best first."""

    tokens: Int[Array, "batch beams length"]  # filled up with the end token
    scores: Float[Array, "batch beams"]  # the sum of the tokens' log-probabilities
    parents: PerBeam  # which beam of the step before each one continues
    place: Place  # of the newest token


def beam_search(
    predict: Predict, state: Any, shape: tuple[int, int, int], start: int, end: int
) -> Int[Array, "batch length"]:
    """Each row's most probable text that was found. `shape` is (batch, beams, length).

    A text that has ended keeps its beam and its score. Scores only fall, so once a row's best
    text has ended, no other can overtake it.
    """
    batch, width, length = shape

    def unfinished(carry: tuple[Beams, Any]) -> Array:
        beams, _ = carry
        best_goes_on = beams.tokens[:, 0, beams.place] != end
        return (beams.place < length - 1) & ((beams.place == 0) | best_goes_on.any())

    def grow(carry: tuple[Beams, Any]) -> tuple[Beams, Any]:
        beams, state = carry
        newest = beams.tokens[:, :, beams.place]
        logits, state = predict(state, newest, beams.parents, beams.place)
        vocab = logits.shape[-1]

        ended = (newest == end) & (beams.place > 0)
        only_the_end = jnp.where(jnp.arange(vocab) == end, 0.0, -jnp.inf)
        log_probs = jnp.where(ended[..., None], only_the_end, jax.nn.log_softmax(logits))
        candidates = (beams.scores[..., None] + log_probs).reshape(batch, width * vocab)
        scores, chosen = jax.lax.top_k(candidates, width)

        parents, words = jnp.divmod(chosen, vocab)
        tokens = jnp.take_along_axis(beams.tokens, parents[..., None], axis=1)
        tokens = tokens.at[:, :, beams.place + 1].set(words)
        return Beams(tokens, scores, parents, beams.place + 1), state

    first = Beams(
        tokens=jnp.full(shape, end).at[:, :, 0].set(start),
        scores=jnp.full((batch, width), -jnp.inf).at[:, 0].set(0.0),  # or all would grow alike
        parents=jnp.zeros((batch, width), jnp.int32),
        place=jnp.zeros((), jnp.int32),
    )
    beams, _ = jax.lax.while_loop(unfinished, grow, (first, state))
    return beams.tokens[:, 0]
