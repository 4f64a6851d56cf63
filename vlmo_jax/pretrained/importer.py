"""Moves a file's tensors to our paths and layouts, and accounts for every one of them."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vlmo_jax.checkpoints.bundle import Bundle, Weights, check_weights, weight_shapes
from vlmo_jax.checkpoints.provenance import imported_from
from vlmo_jax.errors import UserError, explained
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.pretrained.table import Entry, Shape, Table, absent_key_biases, find

BUFFERS = r"position_ids$|position_index$"  # derived, not learned


class Importer:
    """A family adds its names to `table`, and `finish` moves the tensors by it.

    A weight that has to be computed goes straight into `weights`, from tensors that `take` gives.
    """

    def __init__(self, tensors: Mapping[str, np.ndarray], origin: object) -> None:
        self.buffers = {k: v for k, v in tensors.items() if re.search(BUFFERS, k)}
        self.left = {k: v for k, v in tensors.items() if k not in self.buffers}
        self.origin = origin
        self.table: Table = {}
        self.weights: Weights = {}
        self.unused: list[str] = []
        # The ends of our modules' paths where theirs have no bias, which equals one of zeros.
        self.absent_biases: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self.left

    def shape(self, key: str) -> Shape:
        return self._tensor(key).shape

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, key)) for key in self.left)

    def rename(self, pattern: str, replacement: str) -> None:
        self.left = {re.sub(pattern, replacement, key): v for key, v in self.left.items()}

    def take(self, key: str) -> np.ndarray:
        tensor = np.array(self._tensor(key), np.float32)
        del self.left[key]
        return tensor

    def drop(self, pattern: str) -> None:
        for key in [key for key in self.left if re.search(pattern, key)]:
            self.unused.append(key)
            del self.left[key]

    def finish(self, config: ModelConfig, tokenizer: Tokenizer | None = None) -> Bundle:
        with explained(lambda error: f"The config of {self.origin} is damaged: {error}"):
            shapes = weight_shapes(config)
        self._move(shapes)
        if self.left:
            raise UserError(
                f"{self.origin} holds {len(self.left)} tensors that its architecture has no "
                f"place for, such as {next(iter(self.left))}. This variant is not supported."
            )
        check_weights(config, self.weights, self.origin)
        if tokenizer and tokenizer.vocab_size > config.text_side.vocab_size:
            raise UserError(f"The tokenizer beside {self.origin} has more words than the model.")
        provenance = imported_from(Path(str(self.origin)))
        return Bundle(config, self.weights, tokenizer, tuple(self.unused), provenance=provenance)

    def _move(self, shapes: dict[str, Shape]) -> None:
        moved, zeros = set(), tuple(f"/{module}/bias" for module in self.absent_biases)
        for path, shape in shapes.items():
            if path.endswith(zeros):
                self.weights[path] = np.zeros(shape, np.float32)
            if path not in self.weights and (entry := find(self.table, path)):
                self.weights[path] = self._read(entry, shape, is_kernel=path.endswith("/kernel"))
                moved.add(entry.name)
        self.left = {key: tensor for key, tensor in self.left.items() if key not in moved}
        for path in absent_key_biases(shapes).values():
            if entry := find(self.table, path):
                self.drop(f"^{re.escape(entry.name)}$")

    def _read(self, entry: Entry, shape: Shape, is_kernel: bool) -> np.ndarray:
        tensor = entry.read(self._tensor(entry.name), shape)
        while tensor.ndim > len(shape) and len(tensor) == 1:
            tensor = tensor[0]
        weight = tensor.T if is_kernel else tensor
        # A CPU device may keep a contiguous array itself, which must outlive the mapped file.
        return np.array(weight, np.float32, copy=weight.flags.c_contiguous or None)

    def _tensor(self, key: str) -> np.ndarray:
        if key not in self.left:
            raise UserError(f"{self.origin} lacks the tensor {key}, so it is not a whole model.")
        return self.left[key]
