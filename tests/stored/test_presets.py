"""presets.json holds each released preset. A run resumes only under the config that began it.

To change a recipe, give it a new name, and add the line that `changes` gives for it.
"""

import importlib
import json
from pathlib import Path

import pytest

import vlmo_jax
from vlmo_jax.build.config import flat

RELEASED = json.loads(Path(__file__).with_name("presets.json").read_text())


def changes(name):
    """The keys in which `config` or `config:preset` differs from the defaults."""
    module, *preset = name.split(":")
    config = importlib.import_module(f"vlmo_jax.configs.{module}").get_config(*preset)
    defaults = flat(vlmo_jax.base_config())
    changed = {key: value for key, value in flat(config).items() if value != defaults[key]}
    return json.loads(json.dumps(changed))  # tuples become lists


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_preset_keeps_its_values(name):
    assert changes(name) == RELEASED[name]
