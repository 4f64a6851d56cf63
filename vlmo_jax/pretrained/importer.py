"""Moves a file's tensors to our paths and layouts, and accounts for every one of them."""

import re
from collections.abc import Mapping

import numpy as np
from einops import rearrange

from vlmo_jax.checkpoints.bundle import Bundle, Weights, check_weights
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.tokenizer import Tokenizer

BUFFERS = r"position_ids$|position_index$"  # derived, not learned


class Importer:
    """Tensors move from `left` to `weights` or to `unused`, each exactly once."""

    def __init__(self, tensors: Mapping[str, np.ndarray], origin: object) -> None:
        self.buffers = {k: v for k, v in tensors.items() if re.search(BUFFERS, k)}
        self.left = {k: v for k, v in tensors.items() if k not in self.buffers}
        self.origin = origin
        self.weights: Weights = {}
        self.unused: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self.left

    def shape(self, key: str) -> tuple[int, ...]:
        if key not in self.left:
            raise UserError(f"{self.origin} lacks the tensor {key}, so it is not a whole model.")
        return self.left[key].shape

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, key)) for key in self.left)

    def rename(self, pattern: str, replacement: str) -> None:
        self.left = {re.sub(pattern, replacement, key): v for key, v in self.left.items()}

    def take(self, key: str) -> np.ndarray:
        """A copy. A CPU device may keep the array itself, which must outlive the mapped file."""
        return self._take_view(key).copy()

    def _take_view(self, key: str) -> np.ndarray:
        self.shape(key)
        return np.asarray(self.left.pop(key), np.float32)

    def drop(self, pattern: str) -> None:
        for key in [key for key in self.left if re.search(pattern, key)]:
            self.unused.append(key)
            del self.left[key]

    def vector(self, ours: str, theirs: str) -> None:
        self.weights[ours] = self.take(theirs).ravel()

    def table(self, ours: str, theirs: str) -> None:
        table = self.take(theirs)
        self.weights[ours] = table.reshape(-1, table.shape[-1])

    def norm(self, ours: str, theirs: str) -> None:
        self.vector(f"{ours}/scale", f"{theirs}.weight")
        self.vector(f"{ours}/bias", f"{theirs}.bias")

    def linear(self, ours: str, theirs: str) -> None:
        """A linear layer, or the convolution that embeds patches."""
        weight = self._take_view(f"{theirs}.weight")  # a device copies it, to transpose it
        kernel = rearrange(weight, "o c y x -> (y x c) o") if weight.ndim == 4 else weight.T
        self.weights[f"{ours}/kernel"] = kernel
        if ours.endswith("attention/key"):
            self.drop(f"^{re.escape(theirs)}.bias$")  # it cannot change a softmax
        elif f"{theirs}.bias" in self:
            self.vector(f"{ours}/bias", f"{theirs}.bias")

    def unstack(self, key: str, *parts: str) -> None:
        """Cuts a tensor that stacks query, key and value."""
        pieces = np.array_split(self._take_view(key), len(parts))
        self.left.update(zip(parts, pieces, strict=True))

    def unstack_qkv(self, prefix: str) -> None:
        """timm's `qkv` layer, to layers named `q`, `k` and `v`."""
        for kind in ("weight", "bias"):
            self.unstack(f"{prefix}qkv.{kind}", *(f"{prefix}{name}.{kind}" for name in "qkv"))

    def modules(self, ours: str, theirs: str, names: Mapping[str, str]) -> None:
        """`names` maps our modules to theirs, under the two prefixes."""
        for name, source in names.items():
            move = self.norm if name.endswith("norm") else self.linear
            move(ours + name, theirs + source)

    def finish(self, config: ModelConfig, tokenizer: Tokenizer | None = None) -> Bundle:
        if self.left:
            raise UserError(
                f"{self.origin} holds {len(self.left)} tensors that its architecture has no "
                f"place for, such as {next(iter(self.left))}. This variant is not supported."
            )
        check_weights(config, self.weights, self.origin)
        if tokenizer and tokenizer.vocab_size > config.text_side.vocab_size:
            raise UserError(f"The tokenizer beside {self.origin} has more words than the model.")
        return Bundle(config, self.weights, tokenizer, tuple(self.unused))


def attention(query: str, key: str, value: str, out: str, within: str = "") -> dict[str, str]:
    names = {"query": query, "key": key, "value": value, "out": out}
    return {f"attention/{ours}": within + theirs for ours, theirs in names.items()}


def expert(name: str, norm: str, up: str, down: str) -> dict[str, str]:
    return {f"{name}/norm": norm, f"{name}/up": up, f"{name}/down": down}
