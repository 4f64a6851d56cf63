import jax
import numpy as np
import pytest
from scipy.special import log_expit, logsumexp

from tests.helpers import micro_model, model_of, random_batch, random_params, run
from vlmo_jax.objectives.itc import ImageTextContrast
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.objectives.sigmoid import SigmoidContrast

MODEL = model_of(micro_model(heads=("itc", "sigmoid")))
PARAMS = random_params(MODEL.config) | {"itc_log_scale": np.log(5.0), "itc_bias": np.float32(-2)}
OTHER = random_batch(MODEL.config, 4, seed=1)
BATCH = random_batch(MODEL.config, 4) | {
    "picture_id": np.array([0, 0, 1, 2]),
    "hard_tokens": OTHER["tokens"],
    "hard_lengths": OTHER["lengths"],
    "hard_id": np.array([10, 3, 11, 12]),  # the second is the last row's own caption
    "caption_ids": np.array([[0, 1], [0, 1], [2, 12], [3, 3]]),  # the last is the third row's too
    "hard_found": np.array([True, True, False, True]),
}


@pytest.mark.parametrize("column", ["", "wrong"])
def test_softmax_and_sigmoid_losses_against_numpy(column):
    options = NegativeOptions(column=column)
    given = ImageTextContrast(options), SigmoidContrast(options)
    config = LossConfig((("itc", 1.0), ("sigmoid", 1.0)), given)
    terms = jax.jit(total_loss, static_argnums=(1, 2))(
        PARAMS, MODEL, config, BATCH, jax.random.key(0)
    )[1]

    images = np.asarray(run(MODEL, PARAMS, "encode_visual", BATCH["frames"]))
    both = [np.concatenate([BATCH[name], OTHER[name]]) for name in ("tokens", "lengths")]
    logits = 5 * images @ np.asarray(run(MODEL, PARAMS, "encode_text", *both)).T
    others = [[2, 3], [2, 3], [0, 1, 3], [0, 1, 2]]
    hard = [[4, 5, 7], [4, 5, 7], [4, 5], [4, 7]] if column else [[]] * 4
    softmax, sigmoid = 0, 0
    for i in range(4):
        wrong = others[i] + hard[i]
        softmax += logsumexp(logits[i, [i, *wrong]]) + logsumexp(logits[[i, *others[i]], i])
        softmax -= 2 * logits[i, i]
        sigmoid -= log_expit(logits[i, i] - 2) + log_expit(2 - logits[i, wrong]).sum()
    assert terms["itc"] == pytest.approx(softmax / 8, abs=1e-5)
    assert terms["sigmoid"] == pytest.approx(sigmoid / 4, abs=1e-5)
