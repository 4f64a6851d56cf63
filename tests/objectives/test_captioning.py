"""The one pass that predicts all words, against a pass for each word."""

import json
from dataclasses import replace
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from tests.helpers import MICRO, model_of, random_batch, random_params, run, vlmo
from vlmo_jax import UserError
from vlmo_jax.models.layers import Compute
from vlmo_jax.objectives.captioning import CaptionTargets, mask_logits
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.tokenizer import Tokenizer, learn_tokenizer

MASK = 4
LOSS = LossConfig((("caption", 1.0),))


def captioning_model(relative_bias=True, vocab_size=30, text_length=5, hinted_masks=False):
    size = replace(MICRO, relative_bias=relative_bias, layer_scale=1.0)
    config = vlmo(size, 16, vocab_size, text_length, heads=("caption", "mlm"))
    return replace(config, text=replace(config.text, hinted_masks=hinted_masks))


def captioning_batch(config, rows):
    return random_batch(config, rows) | {
        "mask_id": np.full(rows, MASK),
        "is_cut": np.arange(rows) == 3,
    }


def word_logits(model, frames, *text):
    return mask_logits(model, model.fusion.picture(frames), *text)


def unilm_logits(model, frames, prefix):
    """UniLM's own pass: [picture; prefix; MASK] through the plain fused pass, under its mask."""
    tokens = jnp.pad(prefix, ((0, 0), (0, 1)), constant_values=MASK)
    patches = model.config.vision.tokens
    sees = np.tri(patches + tokens.shape[1], dtype=bool)
    sees[:, :patches] = True

    def masked(call, args, options, context):
        if context.module.name == "attention" and context.method_name == "__call__":
            queries, keys, bias, *rest = args
            args = queries, keys, np.where(sees, 0, -1e9) + (0 if bias is None else bias), *rest
        if context.module.name == "word_embedding" and context.method_name == "__call__":
            hint = prefix[:, -1] if model.config.text.hinted_masks else MASK
            both = call(jnp.concatenate([tokens, tokens.at[:, -1].set(hint)]))
            return sum(jnp.split(both, 2)) / 2
        return call(*args, **options)

    with nn.intercept_methods(masked):
        hidden = model.fuse(frames, tokens, jnp.full(len(tokens), tokens.shape[1]))
    return model.mlm_head(hidden[:, -1])


@pytest.mark.parametrize(("relative_bias", "hinted"), [(False, True), (True, False)])
def test_the_loss_is_that_of_masking_each_word_in_turn(relative_bias, hinted):
    config = captioning_model(relative_bias, text_length=4, hinted_masks=hinted)
    model, params, batch = model_of(config), random_params(config), captioning_batch(config, 4)
    batch["lengths"] = np.array([4, 2, 3, 4])

    def in_turn(model, frames, tokens):
        return jnp.stack([unilm_logits(model, frames, tokens[:, :n]) for n in (1, 2, 3)], axis=1)

    log_probs = log_softmax(run(model, params, in_turn, batch["frames"], batch["tokens"]), axis=-1)
    expected = [
        -log_probs[row, place - 1, batch["tokens"][row, place]]
        for row, length in enumerate([4, 2, 3, 3])  # the last was cut, so its end is no target
        for place in range(1, length)
    ]
    loss, _ = jax.jit(lambda p: total_loss(p, model, LOSS, batch, jax.random.key(0)))(params)
    assert loss == pytest.approx(np.mean(expected), rel=1e-5)


def test_cudnn_is_given_one_bias_for_all_rows_and_changes_no_number(monkeypatch):
    original, calls = jax.nn.dot_product_attention, []

    def stand_in(q, k, v, bias, implementation, **options):
        calls.append((implementation, q.shape[1] % 2, k.shape[1] % 2, bias.shape[0]))
        return original(q, k, v, bias, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    config = captioning_model(relative_bias=False)  # 5 tokens of picture and 8 of text
    params, batch = random_params(config), captioning_batch(config, 2)
    inputs = word_logits, batch["frames"], batch["tokens"], batch["mask_id"]
    with nn.intercept_methods(lambda call, args, kwargs, _: call(*args, **kwargs)):  # so no cache
        padded = run(model_of(config, Compute(cudnn=True)), params, *inputs)
    np.testing.assert_allclose(padded, run(model_of(config), params, *inputs), atol=1e-5)
    assert calls == [("cudnn", 0, 0, 1)] * 2


@pytest.mark.slow
def test_remat_and_accumulation_change_no_gradient():
    config = vlmo(replace(MICRO, layers=4), 16, 30, 5, heads=("caption", "mlm"), drop_path=0.2)
    config = replace(config, vision=replace(config.vision, patch_dropout=0.5))
    params, batch = random_params(config), captioning_batch(config, 4)

    def gradient(model, loss):
        return jax.jit(jax.grad(lambda p: total_loss(p, model, loss, batch, jax.random.key(0))[0]))

    plain = gradient(model_of(config), LOSS)(params)
    saving = gradient(model_of(config, Compute(remat=True)), replace(LOSS, accumulation=2))(params)
    assert np.abs(plain["relative_bias"]["text"]).max() > 0
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), plain, saving)


def test_a_caption_that_lost_its_end_is_marked():
    tokenizer = learn_tokenizer(["a dog"], 30, 4)
    rows = [
        CaptionTargets().read(SimpleNamespace(tokenizer=tokenizer, text=text))
        for text in ("a a", "a a a")
    ]
    assert rows == [{"mask_id": MASK, "is_cut": False}, {"mask_id": MASK, "is_cut": True}]


def test_the_markers_are_berts():
    assert learn_tokenizer(["a dog"], 30, 8).markers == (2, 4, 3)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda text: text.replace("[MASK]", "[HIDE]"), r"no \[MASK\] token"),
        (lambda text: json.dumps(json.loads(text) | {"decoder": None}), "no decoder"),
        (lambda text: json.dumps(json.loads(text) | {"post_processor": None}), "one after it"),
    ],
)
def test_a_tokenizer_that_cannot_write_is_refused(spoil, fault):
    tokenizer = Tokenizer(spoil(learn_tokenizer(["a dog"], 30, 8).to_json()))
    with pytest.raises(UserError, match=fault):
        tokenizer.check_can_write(at_masks=True)
