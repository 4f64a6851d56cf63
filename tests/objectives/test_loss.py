from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from tests.helpers import (
    given_negatives,
    match_logits,
    micro_model,
    model_of,
    random_batch,
    random_params,
    run,
    with_parts,
)
from vlmo_jax import UserError
from vlmo_jax.models.stack import Stack
from vlmo_jax.objectives.contrastive import contrastive_loss
from vlmo_jax.objectives.itm import ImageTextMatching
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.objectives.mim import predicted_codes
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.pipeline.batch import Batch

CONFIG = micro_model(heads=("itc", "itm", "mlm"))
PARAMS = random_params(CONFIG)
WEIGHTS = (("itc", 1.0), ("itm", 1.0), ("mlm", 0.25))


@pytest.mark.parametrize("seed", range(5))
def test_contrast_with_duplicates_against_numpy(seed):
    rng = np.random.default_rng(seed)
    logits, (pictures, texts) = rng.normal(0, 3, (7, 7)), rng.integers(3, size=(2, 7))
    losses = []
    for matrix in (logits, logits.T):
        for i in range(7):
            others = [j for j in range(7) if pictures[j] != pictures[i] and texts[j] != texts[i]]
            losses += [logsumexp(matrix[i, [i, *others]]) - matrix[i, i]] if others else []
    negatives = Batch({"picture_id": pictures, "text_id": texts}).negative_pairs()
    ours = contrastive_loss(jnp.array(logits), negatives)
    assert ours == pytest.approx(np.mean(losses), abs=1e-5)


def drawn(batch, vectors, **options):
    keys = jax.random.split(jax.random.key(0), len(vectors))
    model = model_of(CONFIG).bind({"params": PARAMS | {"itc_log_scale": np.float32(6)}})
    matching = ImageTextMatching(NegativeOptions(**options))
    return matching.draw(model, {"image": vectors, "text": vectors}, Batch(batch), keys)


def test_which_rows_can_be_negatives():
    rows = np.arange(64)
    angles = rows * 2.4 + rows**2 * 0.37
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    batch = {"picture_id": rows // 2, "text_id": rows % 16}

    hard, random, local = (
        drawn(batch, vectors, **options) for options in ({}, {"hard": False}, {"group": 8})
    )
    for indices in (*hard[:2], *random[:2], *local[:2]):
        assert (indices // 2 != rows // 2).all() and (indices % 16 != rows % 16).all()
    assert (local.image // 8 == rows // 8).all() and (hard.image // 8 != rows // 8).any()
    similarity = [(vectors * vectors[each.text]).sum(1).mean() for each in (hard, local, random)]
    assert similarity[0] > 0.95 > similarity[1] > 0.4 > similarity[2]


def test_one_negative_a_row_is_a_wrong_picture_or_a_wrong_text():
    rows, batch = np.arange(16), random_batch(CONFIG, 16)
    one, two = (drawn(batch, np.eye(16), per_row=count) for count in (1, 2))
    wrong_image = np.asarray(one.image != rows)
    assert 0 < wrong_image.sum() < 16
    np.testing.assert_array_equal(one.image, np.where(wrong_image, two.image, rows))
    np.testing.assert_array_equal(one.text, np.where(wrong_image, rows, two.text))

    config = LossConfig(WEIGHTS[:2], (given_negatives(one, per_row=1),))
    loss = jax.jit(total_loss, static_argnums=(1, 2))
    terms = loss(PARAMS, model_of(CONFIG), config, batch, jax.random.key(0))[1]
    images, texts = np.concatenate([rows, one.image]), np.concatenate([rows, one.text])
    pairs = batch["frames"][images], batch["tokens"][texts], batch["lengths"][texts]
    scores = log_softmax(run(model_of(CONFIG), PARAMS, match_logits, *pairs), axis=1)
    assert terms["itm"] == pytest.approx(-np.mean([scores[:16, 1], scores[16:, 0]]), abs=1e-5)


def test_patch_dropout_shortens_every_pass_of_a_training_step():
    config = replace(CONFIG, vision=replace(CONFIG.vision, patch_dropout=0.5))
    lengths = set()

    def note_length(call, args, kwargs, context):
        if isinstance(context.module, Stack) and context.method_name == "__call__":
            lengths.add(args[0].count)
        return call(*args, **kwargs)

    loss = partial(total_loss, PARAMS, model_of(config), LossConfig(WEIGHTS))
    with nn.intercept_methods(note_length):
        jax.eval_shape(loss, random_batch(CONFIG, 4), jax.random.key(0))
    image, text = 1 + 2, 7  # the class token, and two of four patches
    assert lengths == {image, text, image + text}


def test_a_missing_input_is_an_error_and_not_a_dropped_term():
    batch = random_batch(CONFIG, 4)
    del batch["masked_tokens"]

    def terms(batch):
        loss = partial(total_loss, PARAMS, model_of(CONFIG), LossConfig(WEIGHTS))
        return jax.eval_shape(loss, batch, jax.random.key(0))[1]

    with pytest.raises(UserError, match="The batch has no 'masked_tokens'"):
        terms(batch)
    assert terms(Batch(batch, skipped=("mlm",))).keys() == {"itc", "itm"}


def test_a_batch_with_nothing_to_contrast_or_predict():
    batch = random_batch(CONFIG, 4)
    batch |= {"picture_id": np.zeros(4, int), "masked_labels": np.full((4, 2), -1)}

    def loss(params, batch):
        return total_loss(params, model_of(CONFIG), LossConfig(WEIGHTS), batch, jax.random.key(0))

    gradients, terms = jax.jit(jax.grad(loss, has_aux=True))(PARAMS, batch)
    assert terms["itc"] == 0 and terms["mlm"] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    own = run(
        model_of(CONFIG), PARAMS, match_logits, batch["frames"], batch["tokens"], batch["lengths"]
    )
    assert terms["itm"] == pytest.approx(-log_softmax(own, axis=1)[:, 1].mean(), abs=1e-5)


def test_masked_image_modelling_against_numpy():
    config = with_parts(replace(micro_model(), text=None, codebook_size=9), "mim")
    params, frames = random_params(config), random_batch(CONFIG, 3)["frames"]
    masked = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
    logits, _ = run(model_of(config), params, predicted_codes, frames, masked)
    losses, blanked = [], frames.copy()
    for row, patch in zip(*masked.nonzero(), strict=True):
        where = np.s_[
            row, 0, patch // 2 * 8 : patch // 2 * 8 + 8, patch % 2 * 8 : patch % 2 * 8 + 8
        ]
        pixels, blanked[where] = frames[where].ravel() / 127.5 - 1, 0
        code = np.linalg.norm(params["mim_head"]["codebook"] - pixels, axis=1).argmin()
        losses.append(-log_softmax(logits[row, patch])[code])
    batch, loss = {"frames": frames, "masked_patches": masked}, LossConfig((("mim", 1.0),))
    value = jax.jit(total_loss, static_argnums=(1, 2))(
        params, model_of(config), loss, batch, jax.random.key(0)
    )
    assert value[0] == pytest.approx(np.mean(losses), abs=1e-5)
    # What is masked cannot be seen.
    np.testing.assert_array_equal(
        run(model_of(config), params, predicted_codes, blanked, masked)[0], logits
    )
