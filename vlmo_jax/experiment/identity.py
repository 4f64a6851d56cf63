"""A run's settings as plain data, by which a resumed run is told from another one.

It names classes for the reader. Nothing is ever imported or run from it.
"""

import re
import zlib
from collections.abc import Mapping
from dataclasses import is_dataclass
from itertools import takewhile
from typing import Any

import jax
import numpy as np

from vlmo_jax.experiment.optimizer import OptimizerConfig, make_optimizer
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.objectives.base import Objective
from vlmo_jax.options import keys_of
from vlmo_jax.pipeline.feature import Feature

LIBRARY = re.compile(r"(vlmo_jax|flax|builtins)(\.|$)")
MAX_DEPTH = 6  # of objects within objects, which may lead back to themselves


def identity(settings: Settings) -> dict[str, Any]:
    """By dotted key. Evaluators and callbacks are left out, since they change no weight."""
    own = {key: _plain(value) for key, value in settings.own_keys.items()}
    objectives = [[weight, _plain(each)] for weight, each in settings.objectives if weight]
    code = {"objectives": objectives, "optimizer.factory": _optimizer_state(settings)}
    return _keys(settings) | code | own


def _keys(group: Any, prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in keys_of(group):
        name, value = prefix + key.name, getattr(group, key.name)
        if is_dataclass(value):
            found |= _keys(value, f"{name}.")
        elif isinstance(value, Mapping):
            found |= {f"{name}.{inner}": each for inner, each in value.items()}
        elif not key.metadata.get("code"):
            found[name] = _plain(value)
    return found


def _plain(value: Any, depth: int = 0) -> Any:
    """Numbers and texts as they are, an array as a checksum, and an object as its settings."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray | jax.Array):
        return f"array {value.shape}, checksum {zlib.crc32(np.asarray(value).tobytes()):08x}"
    has_settings = isinstance(value, Objective | Feature) or is_dataclass(type(value))
    if depth <= MAX_DEPTH:
        if has_settings:
            return {"class": type(value).__name__} | _plain(_settings_of(value), depth)
        if isinstance(value, Mapping):
            return {str(key): _plain(each, depth + 1) for key, each in value.items()}
        if isinstance(value, set | frozenset):
            return sorted((_plain(each, depth + 1) for each in value), key=repr)
        if isinstance(value, list | tuple):
            return [_plain(each, depth + 1) for each in value]
    return getattr(value, "__name__", type(value).__name__)


def _settings_of(thing: Any) -> dict[str, Any]:
    """What the object and the user's classes set. A library's defaults may change with it."""
    classes = takewhile(lambda kind: not LIBRARY.match(kind.__module__), type(thing).__mro__)
    attributes: dict[str, Any] = {}
    for owner in (*reversed(list(classes)), thing):
        attributes |= getattr(owner, "__dict__", {})
    return {
        name: value
        for name, value in sorted(attributes.items())
        if not name.startswith("_") and not hasattr(value, "__get__")  # methods and properties
    }


def _optimizer_state(settings: Settings) -> str | None:
    """A function cannot be compared, but the kinds of state that its optimizer keeps can."""
    if settings.optimizer.factory is None:
        return None
    optimizer = make_optimizer(OptimizerConfig(1.0, 1, factory=settings.optimizer.factory))
    state = jax.eval_shape(optimizer.init, {"kernel": np.zeros((2, 2), np.float32)})
    return " ".join(jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state[1]))
