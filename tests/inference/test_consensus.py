"""Writing by consensus, against plain Python."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlmo_jax.inference import consensus
from vlmo_jax.inference.consensus import DRAFTS, SAMPLES, draw_texts, most_agreed

START, END = -1, 0


def f_score(one, other, n):
    grams = [Counter(zip(*(text[i:] for i in range(n)), strict=False)) for text in (one, other)]
    return 2 * (grams[0] & grams[1]).total() / max(grams[0].total() + grams[1].total(), 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_caption_is_the_draft_that_agrees_most_with_the_judges(seed):
    rng = np.random.default_rng(seed)
    texts = [rng.integers(1, 5, rng.integers(8)).tolist() for _ in range(2 * SAMPLES)]
    filled = np.array([[START, *text] + [END] * (7 - len(text)) for text in texts])
    chosen = jax.jit(most_agreed, static_argnums=1)(filled, END)
    for picture, caption in enumerate(chosen.tolist()):
        own = texts[picture * SAMPLES :][:SAMPLES]

        def agreement(draft, judges=own[DRAFTS:]):
            return sum(f_score(draft, judge, n) for judge in judges for n in (1, 2))

        words = [word for word in caption[1:] if word != END]
        assert words in own[:DRAFTS]
        assert agreement(words) == pytest.approx(max(map(agreement, own[:DRAFTS])))


def test_words_are_drawn_by_their_tempered_shares_and_alike_for_every_picture():
    shares = np.array([1e-9, 0.6, 0.39, 0.01])

    def predict(state, *_):
        return jnp.broadcast_to(np.log(shares), (2 * SAMPLES, 1, 4)), state

    drawn = np.asarray(draw_texts(predict, None, (2 * SAMPLES, 101), START, END))[:, 1:]
    np.testing.assert_array_equal(drawn[:SAMPLES], drawn[SAMPLES:])
    assert set(drawn.ravel()) == {1, 2}
    temperatures = consensus.DRAFT_TEMPERATURE, consensus.JUDGE_TEMPERATURE
    for words, temperature in zip(np.split(drawn[:SAMPLES], 2), temperatures, strict=True):
        expected = 1 / (1 + (shares[2] / shares[1]) ** (1 / temperature))
        assert (words == 1).mean() == pytest.approx(expected, abs=0.025)
