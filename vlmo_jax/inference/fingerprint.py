"""How a model is recognised. Indexes store this, so a model's fingerprint must never change."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import is_dual_encoders
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.storage.digests import digest

# The fields and the weights that move no vector.
IDLE_FIELDS = ("drop_path", "patch_dropout", "dropout", "hinted_masks", "layer_scale")
IDLE_WEIGHTS = ("itc_bias",)
# A tokenizer is known by what it does, since its JSON changes with the version that wrote it.
PROBES = (
    "A Dog's  caf\xe9, 42 unbelievable cats!",
    "the quick brown fox jumps over two red squares",
    "a man and a woman are standing in front of it",
)


def fingerprint(config: ModelConfig, params: Params, tokenizer: Tokenizer | None) -> str:
    """Of the weights, the architecture, the preprocessing, the pooling and the tokenizer.

    It is the same for a workdir and its export, and whatever type the model computes in. Fusion
    layers and their heads move no vector, so a model with them is known by its towers.
    """
    sides = [_described(side) for side in (config.vision, config.text, config.scene_text)]
    description = [sides, tokenizer and _behaviour(tokenizer)]
    parts: list[bytes | np.ndarray] = [json.dumps(description, sort_keys=True).encode()]
    for path, weight in sorted(flatten_dict(params, sep="/").items()):
        is_above = config.fusion and not is_dual_encoders(path, config)
        if path not in IDLE_WEIGHTS and not is_above:
            parts += [path.encode(), np.asarray(weight, "<f4")]
    return digest(*parts)


def _described(config: Any) -> Any:
    """A field at its default is left out, so that a new field changes no fingerprint."""
    if not is_dataclass(config):
        return config
    values = ((field, getattr(config, field.name)) for field in fields(config))
    return {
        field.name: _described(value)
        for field, value in values
        if value != field.default and field.name not in IDLE_FIELDS
    }


def _behaviour(tokenizer: Tokenizer) -> list[Any]:
    return [tokenizer.vocab_size, [tokenizer(text).tokens.tolist() for text in PROBES]]
