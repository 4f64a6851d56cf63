"""Beam search against plain Python, and cached decoding against the training pass."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from scipy.special import log_softmax

from tests.helpers import model_of, random_batch, random_params, random_weights, run
from tests.objectives.test_captioning import MASK, captioning_model, word_logits
from vlmo_jax.inference.beam_search import beam_search
from vlmo_jax.inference.captioner import Captioner
from vlmo_jax.models.layers import Compute
from vlmo_jax.objectives.heads import heads_of
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.tokenizer import Markers

START, END = 0, 1
MARKERS = Markers(START, MASK, END)


def score(log_probs_after, text):
    return sum(log_probs_after(text[:place])[text[place]] for place in range(1, len(text)))


def brute_force(log_probs_after, vocab, length):
    """The most probable of all the texts that there are."""
    texts = set()
    for words in product(range(vocab), repeat=length - 1):
        texts.add((START, *(words[: words.index(END) + 1] if END in words else words)))
    return max(texts, key=lambda text: score(log_probs_after, text))


def plain_beam_search(log_probs_after, vocab, length, beams):
    kept = [(START,)]
    for _ in range(length - 1):
        grown = [(*text, word) for text in kept if text[-1] != END for word in range(vocab)]
        grown += [text for text in kept if text[-1] == END]
        kept = sorted(grown, key=lambda text: -score(log_probs_after, text))[:beams]
    return kept[0]


def filled(text, length):
    return [*text, *[END] * (length - len(text))]


def test_beam_search_on_random_languages():
    """Each row has a table with a distribution for every prefix, numbered in base `vocab`."""
    rows, vocab, length = 40, 4, 5
    logits = np.random.default_rng(0).normal(0, 1.5, (rows, vocab ** (length - 2), length, vocab))
    logits[..., END] -= 1.5

    def predict(prefixes, words, parents, place):
        prefixes = jnp.take_along_axis(prefixes, parents, axis=1) * vocab + words
        return jnp.asarray(logits)[jnp.arange(rows)[:, None], prefixes, place], prefixes

    def search(beams):
        state = jnp.zeros((rows, beams), int)
        return jax.jit(lambda: beam_search(predict, state, (rows, beams, length), START, END))()

    def language(row):
        table = log_softmax(logits[row], axis=-1)
        return lambda text: table[np.polyval(text, vocab), len(text) - 1]

    best = [filled(brute_force(language(row), vocab, length), length) for row in range(rows)]
    assert search(vocab ** (length - 2)).tolist() == best
    for beams in (1, 2):
        found = [plain_beam_search(language(row), vocab, length, beams) for row in range(rows)]
        assert search(beams).tolist() == [filled(text, length) for text in found] != best
    assert len({text.count(END) for text in best}) > 2  # rows end at different steps


def uncached(config, params, frames, texts):
    """The logits of every token of `texts[row, n]`, from whole passes over the row's picture."""
    rows, count, length = texts.shape
    inputs = np.repeat(frames, count, 0), texts.reshape(-1, length), np.full(rows * count, MASK)
    logits = run(model_of(config), params, word_logits, *inputs)
    return np.asarray(logits).reshape(rows, count, length - 1, -1)


@pytest.mark.parametrize(
    ("relative_bias", "dtype", "tolerance"),
    [
        (True, "float32", 1e-5),
        (False, "float32", 1e-5),
        pytest.param(True, "bfloat16", 0.05, marks=pytest.mark.slow),
    ],
)
def test_cached_logits_equal_uncached_however_beams_branch(relative_bias, dtype, tolerance):
    config = captioning_model(relative_bias, hinted_masks=not relative_bias)
    rng, beams = np.random.default_rng(0), 3
    params, frames = random_params(config), random_batch(config, 2)["frames"]
    model = Captioner(config, Compute(dtype), heads_of(config), markers=MARKERS, beams=beams)
    predict = jax.jit(lambda *inputs: model.apply({"params": params}, *inputs, method="predict"))

    memory = run(model, params, lambda self, x: self.read_picture(self.fusion.picture(x)), frames)
    texts = np.zeros((2, beams, 5), np.int32)
    cached, written = [], []
    for place in range(4):
        parents, words = rng.integers(beams, size=(2, beams)), rng.integers(30, size=(2, beams))
        texts = np.take_along_axis(texts, parents[..., None], axis=1)
        texts[:, :, place] = words
        logits, memory = predict(memory, words, parents, place)
        cached.append(logits)
        written.append(texts)

    whole = uncached(config, params, frames, np.concatenate(written, axis=1))
    for place, logits in enumerate(cached):
        expected = whole[:, place * beams : (place + 1) * beams, place]
        np.testing.assert_allclose(logits, expected, atol=tolerance)


@pytest.mark.parametrize("beams", [pytest.param(1, marks=pytest.mark.slow), 25])
def test_a_models_captions_are_those_of_an_uncached_search(beams):
    """With 25 beams no text of three tokens out of five is lost."""
    vocab, length, rows = 5, 4, 8
    config = captioning_model(vocab_size=vocab, text_length=length)
    weights, frames = random_weights(config), random_batch(config, rows)["frames"]
    for path, weight in weights.items():  # so that the picture matters, and not only the biases
        weight *= 0 if path.endswith("/bias") else 3
    params = unflatten_dict(weights, sep="/")
    texts = np.array([(START, *words, END) for words in product(range(vocab), repeat=2)])
    log_probs = log_softmax(uncached(config, params, frames, np.tile(texts, (rows, 1, 1))), -1)

    def best(row):
        def after(text):
            return log_probs[row, np.polyval([*text, 0, 0][:3], vocab), len(text) - 1]

        if beams == 1:
            return filled(plain_beam_search(after, vocab, length, 1), length)
        return filled(brute_force(after, vocab, length), length)

    captions = run(
        Captioner(config, heads=heads_of(config), markers=MARKERS, beams=beams),
        params,
        "caption",
        Batch({"frames": frames}),
    )
    assert captions.tolist() == [best(row) for row in range(rows)]
    assert len(np.unique(captions, axis=0)) > 1
