"""A whole model, and the two files that describe one in a run and in an export alike."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cattrs
import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.listed_parts import with_listed_parts
from vlmo_jax.checkpoints.provenance import Provenance
from vlmo_jax.errors import UserError, explained
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import param_shapes
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.storage.checksums import text_checksum

FORMAT_VERSION = 3  # an earlier one lacks some fields, which then have their defaults
VERSION_KEY = "vlmo_jax_format"
CONFIG, TOKENIZER = "config.json", "tokenizer.json"

Weights = dict[str, np.ndarray]  # by path, such as "stack/layer_0/attention/query/kernel"


@dataclass(frozen=True)
class Bundle:
    """A model in the host's memory, whatever it was read from."""

    config: ModelConfig
    weights: Weights
    tokenizer: Tokenizer | None = None
    unused: tuple[str, ...] = ()  # tensors of an imported file that the model has no place for
    step: int | None = None  # of the run that trained it; None for an imported model
    provenance: Provenance = field(default_factory=Provenance)


def weight_shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    return {path: leaf.shape for path, leaf in flatten_dict(param_shapes(config), sep="/").items()}


def check_weights(config: ModelConfig, weights: Weights, origin: object) -> None:
    """They must be exactly the model's parameters: a gap would be a silently random layer."""
    with _explained_damage(origin):
        expected = weight_shapes(config)
    found = {path: weight.shape for path, weight in weights.items()}
    paths = sorted(expected.keys() | found.keys())
    if wrong := [path for path in paths if expected.get(path) != found.get(path)]:
        path = wrong[0]
        raise UserError(
            f"{origin} does not fit its own architecture in {len(wrong)} tensors: {path} is "
            f"{found.get(path, 'absent')} and should be {expected.get(path, 'absent')}."
        )
    if spoilt := [path for path, weight in weights.items() if not np.isfinite(weight).all()]:
        raise UserError(f"{origin} is damaged: {spoilt[0]} holds numbers that are not finite.")


def describe_step(step: int) -> str:
    """Step 0 is easily taken for a trained model."""
    return f"step {step}" if step else "step 0 (the weights that the run started from, untrained)"


def write_description(folder: Path, config: ModelConfig, tokenizer: Tokenizer | None) -> None:
    description = {VERSION_KEY: FORMAT_VERSION, **asdict(config)}
    (folder / CONFIG).write_text(json.dumps(description, indent=2))
    if tokenizer:
        (folder / TOKENIZER).write_text(tokenizer.to_json(), encoding="utf-8")


def read_description(folder: Path, trace: bool = True) -> tuple[ModelConfig, Tokenizer | None]:
    """Tracing the model takes seconds. A caller that checks a checksum or the weights skips it."""
    with _explained_damage(folder):
        fields = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        if (version := fields.pop(VERSION_KEY)) > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer vlmo-jax. Upgrade to read it.")
        if version < 3:
            fields["head_weights"] = fields.pop("extra_weights", [])
        config = _model_config(fields)
        if version < 3:
            config = with_listed_parts(config, config.heads)
        if trace:
            param_shapes(config)  # fails on values that make no model
        if not config.text:
            return config, None
        tokenizer = Tokenizer((folder / TOKENIZER).read_text(encoding="utf-8"))
        if tokenizer.vocab_size > config.text.vocab_size:
            raise ValueError("the tokenizer has more words than the model")
        return config, tokenizer


def _explained_damage(folder: object) -> AbstractContextManager[None]:
    return explained(lambda error: f"{CONFIG} or {TOKENIZER} in {folder} is damaged: {error}")


def description_checksums(folder: Path) -> dict[str, str]:
    """Of the files as text, so that a copy whose line ends were converted is still good."""
    return {
        name: text_checksum((folder / name).read_text(encoding="utf-8", errors="replace"))
        for name in (CONFIG, TOKENIZER)
        if (folder / name).exists()
    }


def check_description(folder: Path, stated: Mapping[str, str]) -> None:
    """`stated` is what `description_checksums` gave when the weights were written."""
    found = description_checksums(folder)
    for name, checksum in stated.items():
        if found.get(name) != checksum:
            raise UserError(
                f"{name} in {folder} is damaged or was edited: its checksum is not the one stored "
                "with the weights. Put back the file that was written with them."
            )


def _model_config(fields: dict[str, Any]) -> ModelConfig:
    converter = cattrs.Converter(forbid_extra_keys=True)
    for kind in (bool, int, float, str):  # as stored, since a fingerprint tells 1 from 1.0
        converter.register_structure_hook(kind, lambda stored, _: stored)
    try:
        return converter.structure(fields, ModelConfig)
    except cattrs.BaseValidationError as error:
        raise ValueError("; ".join(cattrs.transform_error(error))) from error
