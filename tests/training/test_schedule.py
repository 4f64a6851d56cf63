import pytest

from vlmo_jax.configs import finetune
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.schedule import fitted_schedule


@pytest.mark.parametrize(
    ("samples", "devices", "keys", "batch_steps_log_eval"),
    [
        (256_000, 1, {}, (256, 2000, 10, 50)),
        (1000, 1, {}, (64, 50, 3, 10)),
        (1000, 128, {}, (128, 50, 3, 10)),
        (90, 1, {}, (32, 50, 3, 10)),
        (32, 1, {}, (32, 30, 2, 6)),
        (320, 1, {"min_steps": 0}, (256, 0, 10, 50)),
        (320, 1, {"epochs": 1.0, "batch_size": 160}, (160, 50, 3, 10)),
        (320, 1, {"log_every": 70, "eval_every": 0}, (32, 50, 70, 0)),
        (320, 1, {"steps": 7}, (32, 7, 1, 2)),
    ],
)
def test_the_schedule_follows_the_data(samples, devices, keys, batch_steps_log_eval):
    config = finetune.get_config("laptop")
    config.update(keys)
    got = fitted_schedule(read_settings(config), samples, devices)
    assert (got.batch_size, got.steps, got.log_every, got.eval_every) == batch_steps_log_eval
