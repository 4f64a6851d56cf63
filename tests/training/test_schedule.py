import pytest

from vlmo_jax.configs import finetune
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.schedule import fitted_schedule


@pytest.mark.parametrize(
    ("samples", "keys", "steps", "log_every", "eval_every"),
    [
        (32_000, {}, 3000, 10, 200),
        (320, {}, 100, 5, 20),
        (32, {}, 30, 2, 6),
        (320, {"epochs": 1.0}, 10, 1, 2),
        (320, {"log_every": 70, "eval_every": 0}, 100, 70, 0),
        (320, {"steps": 7}, 7, 10, 200),
    ],
)
def test_only_what_the_preset_set_follows_the_data(samples, keys, steps, log_every, eval_every):
    config = finetune.get_config()
    config.update(keys)
    fitted = fitted_schedule(read_settings(config), samples)
    assert (fitted.steps, fitted.log_every, fitted.eval_every) == (steps, log_every, eval_every)
