from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

from tests.helpers import micro_model, random_batch, random_params, run
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.contrastive import contrastive_loss, distinct_rows
from vlmo_jax.objectives.loss import LossConfig, contrast, total_loss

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
    ours = contrastive_loss(jnp.array(logits), distinct_rows(pictures, texts))
    assert ours == pytest.approx(np.mean(losses), abs=1e-5)


def drawn(config, batch, vectors):
    keys = jax.random.split(jax.random.key(0), len(vectors))
    model = Model(CONFIG).bind({"params": PARAMS | {"itc_log_scale": np.float32(6)}})
    return contrast(model, config, batch, keys, {"itc": vectors}, {"itc": vectors})[1]


def test_which_rows_can_be_negatives():
    rows = np.arange(64)
    angles = rows * 2.4 + rows**2 * 0.37
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    batch = {"picture_id": rows // 2, "text_id": rows % 16}

    hard, random, local = (
        drawn(LossConfig(WEIGHTS, **options), batch, vectors)
        for options in ({}, {"hard_negatives": False}, {"negative_group": 8})
    )
    for indices in (*hard[:2], *random[:2], *local[:2]):
        assert (indices // 2 != rows // 2).all() and (indices % 16 != rows % 16).all()
    assert (local.image // 8 == rows // 8).all() and (hard.image // 8 != rows // 8).any()
    similarity = [(vectors * vectors[each.text]).sum(1).mean() for each in (hard, local, random)]
    assert similarity[0] > 0.95 > similarity[1] > 0.4 > similarity[2]


def test_a_batch_with_nothing_to_contrast_or_predict():
    batch = random_batch(CONFIG, 4)
    batch |= {"picture_id": np.zeros(4, int), "masked_labels": np.full((4, 2), -1)}

    def loss(params, batch):
        return total_loss(params, Model(CONFIG), LossConfig(WEIGHTS), batch, jax.random.key(0))

    gradients, terms = jax.jit(jax.grad(loss, has_aux=True))(PARAMS, batch)
    assert terms["itc"] == 0 and terms["mlm"] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    own = run(Model(CONFIG), PARAMS, "itm", batch["frames"], batch["tokens"], batch["lengths"])
    assert terms["itm"] == pytest.approx(-log_softmax(own, axis=1)[:, 1].mean(), abs=1e-5)


def test_masked_image_modelling_against_numpy():
    config = replace(micro_model(heads=("mim",)), text=None, codebook_size=9)
    params, frames = random_params(config), random_batch(CONFIG, 3)["frames"]
    masked = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
    logits, _ = run(Model(config), params, "mim", frames, masked)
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
        params, Model(config), loss, batch, jax.random.key(0)
    )
    assert value[0] == pytest.approx(np.mean(losses), abs=1e-5)
    # What is masked cannot be seen.
    np.testing.assert_array_equal(run(Model(config), params, "mim", blanked, masked)[0], logits)
