"""Moves our weights to transformers' names and layouts, and accounts for all of a model."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from vlmo_jax.checkpoints.bundle import Weights
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.pretrained.files import Tensors
from vlmo_jax.pretrained.table import Table, absent_key_biases, find

Json = dict[str, Any]

TRAINING_ONLY = ("drop_path", "patch_dropout", "dropout")  # these fields change no vector


@dataclass
class Exporter:
    """Weights move from `left` to `tensors`, each exactly once."""

    left: Weights
    tokenizer: Tokenizer | None
    tensors: Tensors = field(default_factory=dict)
    files: dict[str, Json] = field(default_factory=dict)  # by name; they replace the usual ones
    notes: list[str] = field(default_factory=list)  # sentences for the model card

    def move(self, table: Table) -> None:
        """All weights that the table names."""
        zeros = {
            bias: np.zeros(self.left[kernel].shape[1], np.float32)
            for kernel, bias in absent_key_biases(self.left).items()
        }
        for path, weight in (self.left | zeros).items():
            if entry := find(table, path):
                entry.write(self.tensors, weight.T if path.endswith("/kernel") else weight)
                self.left.pop(path, None)

    def scaling(self, theirs: str, width: int, factor: float = 1.0) -> None:
        """A linear layer that ours does not have, and that only multiplies by `factor`."""
        self.tensors[f"{theirs}.weight"] = factor * np.eye(width, dtype=np.float32)
        self.tensors[f"{theirs}.bias"] = np.zeros(width, np.float32)


def inexpressible(cause: str) -> UserError:
    return UserError(
        f"transformers cannot give this model's vectors: {cause}. Use --format=onnx, or leave out "
        "--format for this library's own."
    )


def require(config: Any, layout: str, written: Collection[str] = (), **fixed: Any) -> None:
    """Each field is `written` into the export, or has its `fixed` value, or else its default.

    So a field that is added to a config later is refused where it matters, and never ignored.
    """
    for each in fields(config):
        if each.name in written or each.name in TRAINING_ONLY:
            continue
        value, needed = getattr(config, each.name), fixed.get(each.name, each.default)
        if value != needed:
            raise inexpressible(f"it has {each.name}={value!r}, where {layout} has {needed!r}")
