"""config.json, as it is written and read again."""

import json
from dataclasses import replace

import pytest

from tests.helpers import micro_model
from vlmo_jax.checkpoints.bundle import CONFIG, read_description, write_description
from vlmo_jax.errors import UserError


@pytest.fixture
def written(tmp_path):
    config = replace(micro_model(), text=None)
    config = replace(config, vision=replace(config.vision, crop=1, mean=(0, 0.5, 1)))
    write_description(tmp_path, config, None)
    return config


def test_numbers_come_back_as_they_were_written(written, tmp_path):
    assert repr(read_description(tmp_path, trace=False)[0]) == repr(written)


def test_a_missing_and_an_unknown_field_are_named(written, tmp_path):
    fields = json.loads((tmp_path / CONFIG).read_text())
    fields["vision"]["stack"]["breadth"] = fields["vision"]["stack"].pop("width")
    (tmp_path / CONFIG).write_text(json.dumps(fields))
    with pytest.raises(UserError, match=r"damaged: .*missing .*vision\.stack\.width.*breadth"):
        read_description(tmp_path, trace=False)
