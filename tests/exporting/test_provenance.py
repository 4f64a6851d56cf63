"""A model's past goes with it through `load`, `train` and `export`."""

import pytest

import vlmo_jax
from tests.helpers import toy_config


def card_of(model, folder):
    return (vlmo_jax.export(model, folder).folder / "README.md").read_text()


def test_a_loaded_model_has_the_card_of_its_checkpoint(trained, tmp_path):
    model = vlmo_jax.load(trained)
    card = card_of(model, tmp_path / "loaded")
    assert "`t2v_r1`" in card and card == card_of(trained, tmp_path / "named")
    edited = card_of(model.with_params(model.params), tmp_path / "edited")
    assert "Trained on `toy`" in edited and "`t2v_r1`" not in edited


@pytest.mark.slow
def test_a_run_knows_the_past_of_the_loaded_model_that_it_began_with(trained, data_dir, tmp_path):
    config = toy_config(data_dir)
    config.init_from, config.steps = vlmo_jax.load(trained), 2
    vlmo_jax.train(config, tmp_path / "run")
    card = card_of(tmp_path / "run", tmp_path / "out")
    assert card.index("for 6 steps") < card.index("for 2 steps") and "Base model" not in card
    assert "| `Validation, before training` | `Validation, step 2` |" in card
