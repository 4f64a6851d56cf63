"""A family's table: where another library keeps each of our weights. It is read both ways.

A key is the path of one of our weights, or of a module, whose `kernel` or `scale` is then their
`weight`. `{n}` stands for a layer's number. Kernels are transposed, as PyTorch keeps them. A table
names all that its family can have, and only what a model does have is moved.
"""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange

from vlmo_jax.pretrained.files import Tensors

KINDS = {"kernel": "weight", "scale": "weight", "bias": "bias"}  # of a module's weights
LAYER = re.compile(r"(?<=layer_)\d+")

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Entry:
    """Their name for a tensor, or for a module. A plain string in a table stands for this.

    A module's tensors are `name.weight` and `name.bias`, unless the name has a `{kind}` for that.
    """

    name: str

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        """`shape` is that of our weight."""
        return tensor

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        tensors[self.name] = weight


@dataclass(frozen=True)
class Padded(Entry):
    """Theirs has leading axes of length 1, up to `ndim`. Import drops those from any tensor."""

    ndim: int

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        tensors[self.name] = np.array(weight, ndmin=self.ndim, copy=None)


class Convolution(Entry):
    """The layer that embeds square RGB patches, which is a dense one here."""

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return rearrange(tensor, "o c y x -> o (y x c)") if tensor.ndim == 4 else tensor

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        if weight.ndim == 2:
            side = math.isqrt(weight.shape[1] // 3)
            weight = rearrange(weight, "o (y x c) -> o c y x", y=side, x=side)
        tensors[self.name] = weight


class Transposed(Entry):
    """A kernel that they keep as we do, with a row for each input."""

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return tensor.T

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        tensors[self.name] = weight.T


@dataclass(frozen=True)
class Part(Entry):
    """One of `count` layers that they stack, such as query, key and value."""

    index: int
    count: int

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return np.array_split(tensor, self.count)[self.index]

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        shape = self.count * len(weight), *weight.shape[1:]
        whole = tensors.setdefault(self.name, np.zeros(shape, weight.dtype))
        np.split(whole, self.count)[self.index][:] = weight


@dataclass(frozen=True)
class Rows(Entry):
    """As many rows of their table as we keep, from `start`. A vector is one row."""

    start: int = 0

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        return tensor[self.start :][: math.prod(shape[:-1])]

    def write(self, tensors: Tensors, weight: np.ndarray) -> None:
        tensors[self.name] = np.pad(np.atleast_2d(weight), ((self.start, 0), (0, 0)))


Table = dict[str, Entry | str | None]  # None is a weight that they do not have


def find(table: Table, path: str) -> Entry | None:
    """The entry for one of our weights, with the whole name of their tensor."""
    layer, key = LAYER.search(path), LAYER.sub("{n}", path)
    module, _, leaf = key.rpartition("/")
    in_module = key not in table and leaf in KINDS
    if not (listed := table.get(module if in_module else key)):
        return None
    entry = _entry(listed)
    name = entry.name + ".{kind}" if in_module and "{kind}" not in entry.name else entry.name
    return replace(entry, name=name.format(n=layer and layer[0], kind=KINDS.get(leaf)))


def absent_key_biases(paths: Collection[str]) -> dict[str, str]:
    """The paths that the keys' biases would have, where a model has none, by their kernels'.

    Without rotary positions, such a bias adds the same number to all of a query's scores.
    """
    kernels = [path for path in paths if path.endswith("attention/key/kernel")]
    biases = {kernel: kernel.removesuffix("kernel") + "bias" for kernel in kernels}
    return {kernel: bias for kernel, bias in biases.items() if bias not in paths}


def under(ours: str, theirs: str, table: Mapping[str, Entry | str | None]) -> Table:
    """The table with a prefix on each side."""
    return {
        ours + key: replace(_entry(listed), name=theirs + _entry(listed).name) if listed else None
        for key, listed in table.items()
    }


def attention(query: Entry | str, key: Entry | str, value: Entry | str, out: str) -> Table:
    return under("attention/", "", {"query": query, "key": key, "value": value, "out": out})


def stacked_attention(qkv: str, out: str) -> Table:
    return attention(Part(qkv, 0, 3), Part(qkv, 1, 3), Part(qkv, 2, 3), out)


def expert(name: str, norm: str, up: Entry | str, down: str) -> Table:
    return {f"{name}/norm": norm, f"{name}/up": up, f"{name}/down": down}


def _entry(listed: Entry | str) -> Entry:
    return Entry(listed) if isinstance(listed, str) else listed
