"""Train and use vision-language retrieval models in JAX.

These names are the whole public API. They load on first use, so importing touches no device.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlmo_jax.build.config import base_config
    from vlmo_jax.errors import UserError
    from vlmo_jax.inference.model import LoadedModel, load
    from vlmo_jax.search.index import Hit, Index, open_index
    from vlmo_jax.search.indexing import build_index
    from vlmo_jax.training.loop import train

__all__ = [
    "Hit",
    "Index",
    "LoadedModel",
    "UserError",
    "base_config",
    "build_index",
    "load",
    "open_index",
    "train",
]

_HOMES = {
    "Hit": "search.index",
    "Index": "search.index",
    "LoadedModel": "inference.model",
    "UserError": "errors",
    "base_config": "build.config",
    "build_index": "search.indexing",
    "load": "inference.model",
    "open_index": "search.index",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
