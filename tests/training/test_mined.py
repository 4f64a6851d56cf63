"""Training on what `vlmo mine` found."""

import shutil

import numpy as np
import pytest

import vlmo_jax
from tests.training.test_fine_tuning import config, start  # noqa: F401
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.run import Run


@pytest.mark.slow
def test_a_run_reads_the_mined_column(config, start, vlmo, data_dir, tmp_path):  # noqa: F811
    shutil.copytree(f"{data_dir}/toy", tmp_path / "data/toy")
    config.update(data_dir=str(tmp_path / "data"), steps=1)
    config.optimizer.freeze_layers = 1
    flags = f"--checkpoint={start}", f"--data_dir={config.data_dir}", "--margin=0"
    assert vlmo("mine", "toy", *flags)[0] == 0

    def first_loss(name):
        return vlmo_jax.train(config, tmp_path / name).history[0]["itc"]

    plain = first_loss("plain")
    config.negatives.column = "hard_negative"
    assert (hard := first_loss("hard")) > plain + 0.05  # the softmax has more terms
    config.cache_frozen = True
    assert first_loss("cached") == pytest.approx(hard, abs=1e-4)

    run = Run(config, tmp_path / "batch")
    batch = next(run.batches(run.first_state()[0]))
    assert "cached_hard" in batch
    mined = [
        record.columns["hard_negative"][0] for record in Dataset("toy", config.data_dir)["train"]
    ]
    length = batch.hard_tokens.shape[1]
    expected = {tuple(run.tokenizer(text).tokens[:length]) for text in mined}
    assert set(map(tuple, np.asarray(batch.hard_tokens))) <= expected
    assert (np.asarray(batch.caption_ids) == np.asarray(batch.text_id)[:, None]).any(axis=1).all()
