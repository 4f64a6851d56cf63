from dataclasses import replace

import jax
import numpy as np

from tests.helpers import MICRO, model_of, random_batch, random_params, vlmo
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.padding import needed_length, trimmed

CONFIG = vlmo(replace(MICRO, layers=1), 16, 30, 40, heads=("itc", "itm", "mlm"), drop_path=0.2)


def test_no_text_is_cut():
    for longest in range(1, 41):
        length = needed_length(np.array([1, longest]), CONFIG.text)
        assert length == min(n for n in (16, 32, 40) if n >= longest)
    assert needed_length(np.array([3]), replace(CONFIG.text, mask_padding=False)) == 40


def test_trimming_changes_no_term_even_with_dropout():
    batch = random_batch(CONFIG, 4) | {"lengths": np.array([3, 16, 9, 5])}
    short = trimmed(Batch(batch), CONFIG.text)
    assert short["tokens"].shape == short["masked_tokens"].shape == (4, 16)
    fixed = model_of(CONFIG), LossConfig(tuple((head, 1.0) for head in CONFIG.heads))
    loss, params = jax.jit(total_loss, static_argnums=(1, 2)), random_params(CONFIG)
    whole, cut = (loss(params, *fixed, each, jax.random.key(0))[1] for each in (batch, short))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), whole, cut)
