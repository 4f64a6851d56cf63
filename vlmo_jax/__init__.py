"""Train and use vision-language retrieval models in JAX.

These names are the whole public API. They load on first use, so importing touches no device.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlmo_jax.errors import UserError
    from vlmo_jax.evaluation.query_bank import hub_penalty
    from vlmo_jax.experiment.config import base_config
    from vlmo_jax.inference.model import LoadedModel, load
    from vlmo_jax.objectives.base import ContrastiveObjective, Objective
    from vlmo_jax.pipeline.batch import Batch
    from vlmo_jax.pipeline.feature import Feature
    from vlmo_jax.pipeline.features import Captions, Column, MaskedWords, Pictures
    from vlmo_jax.pipeline.record import Record
    from vlmo_jax.search.index import Hit, Index, open_index
    from vlmo_jax.search.indexing.build import build_index
    from vlmo_jax.training.loop import TrainResult, train

__all__ = [
    "Batch",
    "Captions",
    "Column",
    "ContrastiveObjective",
    "Feature",
    "Hit",
    "Index",
    "LoadedModel",
    "MaskedWords",
    "Objective",
    "Pictures",
    "Record",
    "TrainResult",
    "UserError",
    "base_config",
    "build_index",
    "hub_penalty",
    "load",
    "open_index",
    "train",
]

_HOMES = {
    "Batch": "pipeline.batch",
    "Captions": "pipeline.features",
    "Column": "pipeline.features",
    "ContrastiveObjective": "objectives.base",
    "Feature": "pipeline.feature",
    "Hit": "search.index",
    "Index": "search.index",
    "LoadedModel": "inference.model",
    "MaskedWords": "pipeline.features",
    "Objective": "objectives.base",
    "Pictures": "pipeline.features",
    "Record": "pipeline.record",
    "TrainResult": "training.loop",
    "UserError": "errors",
    "base_config": "experiment.config",
    "build_index": "search.indexing.build",
    "hub_penalty": "evaluation.query_bank",
    "load": "inference.model",
    "open_index": "search.index",
    "train": "training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module(f"{__name__}.installation").check_platform()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
