"""Reads pickles without running the code that they name."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

NUMBER_TYPES = {"b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"}


class RestrictedUnpickler(pickle.Unpickler):
    """It imports nothing. Each class or function that a pickle names is replaced, or refused.

    `stand_ins` are by package and name. `otherwise` makes one for any other name, and
    `persistent_load` gives the data that the pickle keeps outside itself.
    """

    def __init__(
        self,
        file: IO[bytes],
        stand_ins: Mapping[tuple[str, str], Any],
        otherwise: Callable[[], Any] | None = None,
        persistent_load: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(file, encoding="latin-1")
        self._stand_ins = {("collections", "OrderedDict"): OrderedDict, **stand_ins}
        self._otherwise, self._persistent_load = otherwise, persistent_load

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        if (package, name) in self._stand_ins:
            return self._stand_ins[package, name]
        if not self._otherwise:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return self._otherwise()

    def persistent_load(self, saved: Any) -> Any:
        if not self._persistent_load:
            raise pickle.UnpicklingError("it refers to data outside itself")
        return self._persistent_load(saved)


def read_pickle(file: IO[bytes]) -> Any:
    """Of plain data and NumPy arrays. An array of objects comes back as a flat list."""
    stand_ins = {
        **{("numpy", part): _Saved for part in ("_reconstruct", "ndarray", "dtype")},
        ("numpy", "scalar"): lambda dtype, content: dtype.numbers(content).item(),
        ("_codecs", "encode"): _bytes,
        ("builtins", "bytes"): _bytes,
        ("builtins", "list"): list,
        ("collections", "defaultdict"): lambda *_: {},
    }
    try:
        return _rebuilt(RestrictedUnpickler(file, stand_ins).load())
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(str(error) or type(error).__name__) from error


class _Saved:
    """Notes what a pickle says of an array or a dtype. NumPy's own rebuilding would trust it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    def numbers(self, content: bytes | str) -> np.ndarray:
        """`content` as this dtype. Python 2's bytes arrive as text."""
        if self.arguments[0] not in NUMBER_TYPES:
            raise ValueError(f"it holds an array of {self.arguments[0]}")
        kind = np.dtype(self.arguments[0]).newbyteorder(self.state[1])
        return np.frombuffer(_bytes(content) if isinstance(content, str) else content, kind)


def _rebuilt(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rebuilt(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_rebuilt(each) for each in value]
    if not isinstance(value, _Saved):
        return value
    _, shape, dtype, fortran, content = value.state
    if isinstance(content, list):
        return _rebuilt(content)
    return dtype.numbers(content).reshape(shape, order="F" if fortran else "C")


def _bytes(text: str = "", encoding: str = "") -> bytes:
    """How protocol 2 spells bytes."""
    return text.encode("latin-1")
