"""Fusion layers above two towers, on random weights."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy.special import log_softmax

from tests.exporting.models import BERT, CLIP_TEXT, DINOV3, SIGLIP, VIDEO, VIT, pair
from tests.helpers import model_of, random_batch, random_params, run
from vlmo_jax.inference.captioner import Captioner
from vlmo_jax.models.config import BLANK, FusionConfig, StackConfig
from vlmo_jax.models.fusion_layers import cell_shares
from vlmo_jax.models.model import CachedLayers
from vlmo_jax.objectives.captioning import next_word_logits
from vlmo_jax.objectives.fused import picture_of, text_of
from vlmo_jax.objectives.heads import adapted, first_weights, heads_of, with_head_weights
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.record import Word
from vlmo_jax.pipeline.signs import sign_slots
from vlmo_jax.pipeline.tokenizer import Markers, learn_tokenizer
from vlmo_jax.training.frozen_cache import FrozenCache

WORDS, END, SLOTS = tuple(range(1, 40, 2)), 3, 4
FUSION = FusionConfig(StackConfig(8, 2, 2, 16, vl_layers=2), grid=2, text_length=6, words=WORDS)


def batch_for(config, rows=3, frames=1):
    rng = np.random.default_rng(1)
    batch = random_batch(config, rows) | {"is_cut": np.zeros(rows, bool)}
    batch["frames"] = rng.integers(256, size=(rows, frames, *config.vision.frame_shape), dtype="u1")
    if config.sign_slots:
        batch["sign_tokens"] = np.tile([42, 5, 44, BLANK], (rows, 1))
        batch["sign_boxes"] = rng.random((rows, SLOTS, 4), np.float32).cumsum(axis=-1) / 4
        batch["sign_starts"] = np.tile([True, False, True, False], (rows, 1))
    return Batch(batch)


def above(towers, *losses, **fields):
    objectives = LossConfig(tuple((name, 1.0) for name in losses)).objectives
    config = adapted(replace(towers, fusion=replace(FUSION, **fields)), objectives)
    example = [batch_for(config, 1)]
    heads = jax.eval_shape(lambda: first_weights(config, objectives, example, 2, jax.random.key(0)))
    return with_head_weights(config, heads)


def pooled(model, batch):
    return model.fusion.pooled(picture_of(model, batch), text_of(model, batch))


def next_words(model, batch):
    return next_word_logits(model, picture_of(model, batch), batch.tokens[:, :6])


@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (3, 5), (1, 7), (6, 2)])
def test_a_cell_is_the_mean_of_what_it_covers(rows, columns):
    patches = np.random.default_rng(0).normal(size=20)  # the last are padding
    picture = patches[: rows * columns].reshape(rows, columns)
    finer = picture.repeat(3, axis=0).repeat(3, axis=1)
    expected = finer.reshape(3, rows, 3, columns).mean(axis=(1, 3)).ravel()
    shares = cell_shares(np.array([[rows, columns]]), 20, 3)[0]
    np.testing.assert_allclose(shares @ patches, expected, atol=1e-5)


def test_a_word_never_sees_its_future():
    config = above(SIGLIP, "caption")
    model, params, batch = model_of(config), random_params(config), batch_for(config)
    changed = batch.tokens.copy()
    changed[:, 3:] = (changed[:, 3:] + 1) % 50
    one, other = (
        run(model, params, next_words, batch | {"tokens": x}) for x in (batch.tokens, changed)
    )
    np.testing.assert_array_equal(one[:, :4], other[:, :4])
    assert np.abs(one[:, 4] - other[:, 4]).max(axis=-1).min() > 1e-4


def test_a_captions_loss_adds_up_the_ways_to_give_each_word():
    config = above(SIGLIP, "caption", sign_slots=SLOTS)
    model, params = model_of(config), random_params(config)
    # A known word, a quoted one, one that is both, and one that it cannot write.
    tokens = np.tile([7, 42, 5, 2, END, *[0] * 7], (3, 1))
    batch = batch_for(config) | {"tokens": tokens, "lengths": np.full(3, 5)}
    chances = np.exp(log_softmax(run(model, params, next_words, batch), axis=-1))
    assert not chances[..., -1].any()  # the empty slot
    at, slot = WORDS.index, len(WORDS)
    of_labels = [
        chances[:, 0, at(7)],
        chances[:, 1, slot],
        chances[:, 2, at(5)] + chances[:, 2, slot + 1],
        chances[:, 4, at(END)],
    ]
    losses = LossConfig((("caption", 1.0),))
    loss, _ = jax.jit(lambda: total_loss(params, model, losses, batch, jax.random.key(0)))()
    assert loss == pytest.approx(-np.log(of_labels).mean(), rel=1e-5)


@pytest.mark.parametrize(("bias", "kind"), [(2, WORDS), (-40, [42, 44, 5])], ids=["own", "quoted"])
def test_a_greedy_caption_is_the_likeliest_word_at_each_place(bias, kind):
    config = above(SIGLIP, "caption", sign_slots=SLOTS)
    params, batch = random_params(config), batch_for(config, rows=8)
    params["mlm_head"]["bias"] += bias
    writer = Captioner(config, heads=heads_of(config), markers=Markers(BLANK, BLANK, END), beams=1)
    written = np.asarray(run(writer, params, "caption", batch))[:, 1:]
    logits = run(model_of(config), params, next_words, batch | {"tokens": written})
    likeliest = np.array([*WORDS, *batch.sign_tokens[0]])[logits.argmax(axis=-1)]
    goes_on = np.cumsum(written == END, axis=1) - (written == END) == 0
    np.testing.assert_array_equal(written[goes_on], likeliest[goes_on])
    assert np.isin(written, kind).any()


@pytest.mark.parametrize(
    ("towers", "layers"),
    [
        (SIGLIP, CachedLayers(2, 2)),
        (pair(DINOV3, BERT), CachedLayers(2, 2)),  # whose poolings read a single token
        pytest.param(pair(VIT, CLIP_TEXT), CachedLayers(1, 2), marks=pytest.mark.slow),
    ],
    ids=["siglip", "dinov3 and bert", "clip"],
)
def test_the_cache_changes_neither_the_fused_pass_nor_the_vectors(
    towers, layers, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config = above(towers, "itc", "itm", frames=2)
    model, params = model_of(config, cached_layers=layers), random_params(config)
    batch, losses = batch_for(config, frames=2), LossConfig((("itc", 1.0), ("itm", 1.0)))
    terms = jax.jit(lambda batch: total_loss(params, model, losses, batch, jax.random.key(0))[1])
    cached = FrozenCache(model, flatten_dict(params, sep="/"))(batch)
    for name, term in terms(cached | {"frames": 0 * batch.frames}).items():
        assert term == pytest.approx(float(terms(batch)[name]), abs=1e-5), name


@pytest.mark.parametrize("towers", [SIGLIP, pytest.param(VIDEO, marks=pytest.mark.slow)])
def test_it_tells_a_clip_from_its_reverse_and_ignores_padding(towers):
    config = above(
        replace(towers, text=replace(towers.text, mask_padding=True)), "itc", "itm", frames=3
    )
    params, batch = random_params(config), batch_for(config, frames=3) | {"lengths": np.full(3, 4)}
    batch |= {"frames": batch.frames // np.array([1, 3, 9], "u1")[:, None, None, None]}
    params["fusion"]["cell"]["input_deviation"][:] = 0.02  # so that the frames differ
    params["fusion"]["cell"]["input_mean"][:] = params["stack"]["norm"]["bias"]
    fused = jax.jit(lambda batch: model_of(config).apply({"params": params}, batch, method=pooled))
    backwards = fused(batch | {"frames": batch.frames[:, ::-1]})
    assert np.abs(fused(batch) - backwards).max(axis=1).min() > 1e-5
    padded = np.where(np.arange(12) < 4, batch.tokens, 0)
    np.testing.assert_allclose(fused(batch | {"tokens": padded}), fused(batch), atol=1e-6)


def test_the_tallest_words_get_the_slots_and_keep_their_order():
    tokenizer = learn_tokenizer(["no exit way out"] * 2, 60, 8)
    heights = {"No EXIT": 0.2, "way": 0.1, "--": 0.9, "Out": 0.3}
    words = [Word(text, (0, 0, 1, height)) for text, height in heights.items()]
    assert [slot.word for slot in sign_slots(words, tokenizer, 3)] == ["No", "EXIT", "Out"]
    assert [slot.token for slot in sign_slots(words, tokenizer, 6)][4:] == [BLANK] * 2
