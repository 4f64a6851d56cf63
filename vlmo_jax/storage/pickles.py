"""Reads a pickle of plain data and NumPy arrays. One that names any other code is refused."""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np

NUMBER_TYPES = {"b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"}


def read_pickle(file: IO[bytes]) -> Any:
    """An array of objects comes back as a flat list."""
    try:
        return _rebuilt(_DataUnpickler(file, encoding="latin-1").load())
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


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        stand_ins = {
            **{("numpy", part): _Saved for part in ("_reconstruct", "ndarray", "dtype")},
            ("numpy", "scalar"): lambda dtype, content: dtype.numbers(content).item(),
            ("_codecs", "encode"): _bytes,
            ("builtins", "bytes"): _bytes,
            ("builtins", "list"): list,
            ("collections", "OrderedDict"): OrderedDict,
            ("collections", "defaultdict"): lambda *_: {},
        }
        if (package, name) not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return stand_ins[package, name]
