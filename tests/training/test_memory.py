from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import vlmo_jax
from tests.helpers import toy_config
from vlmo_jax.distributed.memory import Footprint, explain_out_of_memory
from vlmo_jax.errors import UserError
from vlmo_jax.training.run import Run

PLAIN, REMAT = Footprint(False, 1, "data"), Footprint(True, 1, "data")


def too_large():
    return jnp.zeros((2**30, 2**20), "uint8")  # a petabyte, which is more than can be addressed


@pytest.mark.parametrize(
    ("given", "devices", "state_share", "flags"),
    [
        (PLAIN, 8, 0.1, "--config.remat=True"),
        (PLAIN, 8, 0.6, "--config.sharding=full"),
        (PLAIN, 1, 0.6, "--config.remat=True"),
        (REMAT, 8, 0.1, "--config.accumulation=6"),  # 5 would do, but does not divide 12 rows
        (Footprint(True, 4, "data"), 8, 0.1, "--config.accumulation=12"),
        (Footprint(True, 12, "hybrid", 4), 8, 0.1, "--config.sharding=full --config.shard_group=0"),
        (Footprint(True, 12, "full"), 8, 0.1, None),
        (PLAIN, 1, 1.5, None),
    ],
)
def test_what_to_try_next(given, devices, state_share, flags):
    smaller = given.smaller(12, devices, state_share, scratch_excess=5)
    assert (smaller and smaller.flags(given)) == flags


def test_out_of_memory_is_explained_in_a_few_lines_and_other_errors_pass():
    config, state = SimpleNamespace(batch_size=8, **PLAIN._asdict()), jnp.ones(3)
    with pytest.raises(UserError) as caught, explain_out_of_memory(config, state):
        jax.block_until_ready(too_large())
    assert "--config.remat" in str(caught.value) and len(str(caught.value).splitlines()) <= 4
    with pytest.raises(ValueError, match="another"), explain_out_of_memory(config, state):
        raise ValueError("another")


def test_a_full_disk_is_not_taken_for_a_full_device():
    full_disk = UserError("RESOURCE_EXHAUSTED: Error writing local file: No space left on device")
    with pytest.raises(UserError) as caught, explain_out_of_memory(config=None, state=None):
        raise full_disk
    assert caught.value is full_disk


def test_a_run_that_is_out_of_memory_says_what_to_change(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "first_state", lambda _: jax.block_until_ready(too_large()))
    config = toy_config(data_dir)
    config.remat = True
    with pytest.raises(UserError, match=r"Try --config\.accumulation=2, which"):
        vlmo_jax.train(config, tmp_path)
