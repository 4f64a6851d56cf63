"""A sigmoid head under a softmax loss: `match` goes on giving probabilities."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_expit

import vlmo_jax
from tests.helpers import logged, random_weights
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.configs import finetune
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.objectives.calibration import BiasError, corrected
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


def best_bias(logits):
    signs = 2 * np.eye(len(logits)) - 1
    return minimize_scalar(lambda bias: -log_expit(signs * (logits + bias)).sum()).x


def error_at(bias, images, texts, ids):
    model = SimpleNamespace(inverse_temperature=lambda: 1.0, logit_bias=lambda: bias)
    batch = vlmo_jax.Batch({"picture_id": ids, "text_id": ids})
    return BiasError().contrast(model, {"image": images, "text": texts}, batch)


@pytest.mark.parametrize(("seed", "bias"), [(0, -40.0), (1, 0.0), (2, 40.0)])
def test_the_bias_reaches_the_one_that_the_sigmoid_loss_likes_best(seed, bias):
    images, noise = np.random.default_rng(seed).normal(size=(2, 8, 3)).astype(np.float32)
    texts = images + noise
    for _ in range(150):
        bias = corrected(bias, error_at(bias, images, texts, np.arange(8)))
    assert bias == pytest.approx(best_bias(images @ texts.T), abs=0.01)
    assert error_at(bias, images, texts, np.zeros(8)) == 0  # copies of one pair say nothing


def test_match_is_calibrated_after_fine_tuning_and_no_other_weight_feels_it(data_dir, tmp_path):
    records, stack = list(Dataset("toy", data_dir)["train"]), StackConfig(8, 1, 2, 16)
    pictures, captions = [r.frames[0] for r in records], [r.captions[0] for r in records]
    sides = VisionConfig(stack, 16, 8, projection=8), TextConfig(stack, 60, 20, projection=8)
    model = ModelConfig(*sides, dual_encoder=True, logit_bias=True)
    weights = random_weights(model) | {"itc_bias": np.array(-12, np.float32)}
    write_export(Bundle(model, weights, learn_tokenizer(captions, 60, 20)), tmp_path / "start")

    config = finetune.get_config()
    config.update(init_from=str(tmp_path / "start"), dataset="toy", data_dir=data_dir)
    config.update(batch_size=24, steps=60, eval_every=0, augment=False)
    vlmo_jax.train(config, tmp_path / "run")
    tuned = vlmo_jax.load(tmp_path / "run")
    # Each picture has one right caption among the batch's, so its probabilities sum to 1.
    every_pair = tuned.match([each for each in pictures for _ in captions], captions * 24)
    assert every_pair.sum() / 24 == pytest.approx(1, abs=0.15)
    assert all(line["loss"] == line["itc"] for line in logged(tmp_path / "run"))

    config.optimizer.freeze = ("itc_bias",)
    vlmo_jax.train(config, tmp_path / "frozen")
    calibrated, frozen = (read_run(tmp_path / name).weights for name in ("run", "frozen"))
    assert frozen["itc_bias"] == -12
    for path in frozen.keys() - {"itc_bias"}:
        np.testing.assert_allclose(calibrated[path], frozen[path], atol=1e-6)
