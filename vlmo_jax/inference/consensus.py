"""Writing by consensus, which is minimum Bayes risk decoding (Eikema and Aziz, arXiv 2005.10283).

The most probable caption is short and says little. This draws many, and takes the one that
shares the most words with the others.
"""

from typing import Any

import jax
import jax.numpy as jnp
from einops import rearrange, repeat
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.inference.beam_search import PerBeam, Place, Predict

DRAFTS = 32  # and as many judges
SAMPLES = 2 * DRAFTS
# A draft has to be good language, and the judges have to cover all that might be said.
DRAFT_TEMPERATURE, JUDGE_TEMPERATURE = 0.5, 0.9
LEAST_SHARE = 0.05  # of the likeliest word's probability, under which a word is never drawn

Texts = Int[Array, "texts length"]  # each begins with the start token, and is filled with the end


def draw_texts(predict: Predict, state: Any, shape: tuple[int, int], start: int, end: int) -> Texts:
    """`shape` is (texts, length). A picture's drafts and then its judges are consecutive rows.

    Every picture gets the same noise, so its caption depends on nothing else.
    """
    count, length = shape
    temperatures = jnp.repeat(jnp.array([DRAFT_TEMPERATURE, JUDGE_TEMPERATURE]), DRAFTS)
    own_parent: PerBeam = jnp.zeros((count, 1), jnp.int32)

    def unfinished(carry: tuple[Texts, Place, Any]) -> Array:
        texts, place, _ = carry
        return (place < length - 1) & (texts[:, place] != end).any()

    def grow(carry: tuple[Texts, Place, Any]) -> tuple[Texts, Place, Any]:
        texts, place, state = carry
        logits, state = predict(state, texts[:, place, None], own_parent, place)
        logits = rearrange(logits, "(b s) 1 vocab -> b s vocab", s=SAMPLES)
        likely = logits >= logits.max(axis=-1, keepdims=True) + jnp.log(LEAST_SHARE)
        noise = jax.random.gumbel(jax.random.key(place), logits.shape[1:])
        noisy = jnp.where(likely, logits + temperatures[:, None] * noise, -jnp.inf)
        words = jnp.where(texts[:, place] == end, end, noisy.argmax(axis=-1).ravel())
        return texts.at[:, place + 1].set(words), place + 1, state

    first = jnp.full(shape, end).at[:, 0].set(start)
    return jax.lax.while_loop(unfinished, grow, (first, jnp.zeros((), jnp.int32), state))[0]


def for_each_sample(x: Array) -> Array:
    return repeat(x, "b ... -> (b s) ...", s=SAMPLES)


def most_agreed(texts: Texts, end: int) -> Int[Array, "batch length"]:
    """Of each picture's drafts d, the one with the largest  Σ_judges j Σ_{n = 1, 2} F_n(d, j)."""

    def of_one_picture(own: Texts) -> Int[Array, "length"]:
        drafts, judges = own[:DRAFTS, 1:], own[DRAFTS:, 1:]
        agreement = overlap(drafts, judges, 1, end) + overlap(drafts, judges, 2, end)
        return own[agreement.sum(axis=1).argmax()]

    return jax.vmap(of_one_picture)(rearrange(texts, "(b s) n -> b s n", s=SAMPLES))


def overlap(
    drafts: Int[Array, "drafts length"], judges: Int[Array, "judges length"], n: int, end: int
) -> Float[Array, "drafts judges"]:
    """F_n = 2 · shared n-grams / (those of one + those of the other), as in ROUGE.

    A phrase that a draft repeats counts only as often as the judge has it.
    """
    places = drafts.shape[1] - n + 1

    def alike(a: Array, b: Array) -> Bool[Array, "... places places"]:
        tokens = a[..., :, None] == b[..., None, :]
        return jnp.stack([tokens[..., i : i + places, i : i + places] for i in range(n)]).all(0)

    is_gram = drafts[:, n - 1 :] != end
    times_before = jnp.tril(alike(drafts, drafts), -1).sum(axis=-1)
    times_in_judge = alike(drafts[:, None], judges[None]).sum(axis=-1)
    shared = (is_gram[:, None] & (times_before[:, None] < times_in_judge)).sum(axis=-1)
    grams = is_gram.sum(axis=1)[:, None] + (judges[:, n - 1 :] != end).sum(axis=1)
    return 2 * shared / jnp.maximum(grams, 1)
