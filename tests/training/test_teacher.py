"""Distillation and nested vectors, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax

import vlmo_jax
from tests.helpers import logged, random_weights
from tests.training.test_fine_tuning import TOWERS, config, start  # noqa: F401
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


@pytest.fixture
def records(data_dir):
    return list(Dataset("toy", data_dir)["train"])


@pytest.fixture
def teacher(records, tmp_path):
    """It differs from the student in its pixels, its tokens and its width."""
    vision = replace(TOWERS.vision, image_size=24, projection=12)
    text = replace(TOWERS.text, vocab_size=90, length=30, projection=12)
    model = replace(TOWERS, vision=vision, text=text)
    weights = {p: w + p.endswith("scale") for p, w in random_weights(model, 1).items()}
    tokenizer = learn_tokenizer([record.captions[0] for record in records], 90, 30)
    write_export(Bundle(model, weights, tokenizer), tmp_path / "teacher")
    return str(tmp_path / "teacher")


def logits_of(checkpoint, records, dimensions=None):
    model = vlmo_jax.load(checkpoint)
    pairs = [(each.middle_frame, text) for each in records for text in each.captions]
    pictures, texts = map(list, zip(*pairs, strict=True))
    vectors = model.embed_images(pictures), model.embed_texts(texts)
    images, texts = (each[:, :dimensions] for each in vectors)
    cosines = images @ texts.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (images, texts)))
    return cosines * np.exp(model.params["itc_log_scale"])


@pytest.mark.parametrize("cached", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_first_losses_are_numpys(config, teacher, records, tmp_path, cached):  # noqa: F811
    samples = sum(len(record.captions) for record in records)
    config.update(teacher=teacher, steps=1, batch_size=samples, eval_every=0, cache_frozen=cached)
    config.loss.update(itc=0.0, distill=1.0, matryoshka=1.0)
    config.negatives.mask_duplicates = False
    config.optimizer.freeze_layers = 1
    vlmo_jax.train(config, tmp_path / "run")
    first = logged(tmp_path / "run")[0]

    taught, own = logits_of(teacher, records), logits_of(config.init_from, records)
    divergences = [rel_entr(softmax(taught, axis), softmax(own, axis)).sum() for axis in (0, 1)]
    assert first["distill"] == pytest.approx(np.mean(divergences) / samples, rel=1e-3)
    nested = [logits_of(config.init_from, records, size) for size in (1, 2, 4)]
    losses = [-log_softmax(logits, axis).diagonal() for logits in nested for axis in (0, 1)]
    assert first["matryoshka"] == pytest.approx(np.mean(losses), rel=1e-4)


def test_a_teacher_and_its_loss_need_each_other(config, tmp_path):  # noqa: F811
    config.teacher = config.init_from
    with pytest.raises(UserError, match=r"teacher feeds loss\.distill"):
        vlmo_jax.train(config, tmp_path / "run")
    config.teacher, config.loss.distill = "", 1.0
    with pytest.raises(UserError, match="Set teacher"):
        vlmo_jax.train(config, tmp_path / "run")
