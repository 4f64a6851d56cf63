"""Paddle's `.pdparams`: a pickled dict of NumPy arrays, rebuilt here from their bytes alone."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

TYPES = {"f2": np.float16, "f4": np.float32, "f8": np.float64, "i4": np.int32, "i8": np.int64}


def read_paddle(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        content = _ArrayUnpickler(file).load()
    return {name: saved.array() for name, saved in content.items() if isinstance(saved, _Saved)}


class _Saved:
    """Notes what a pickle says of an array or a dtype. NumPy's own rebuilding would trust it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    def array(self) -> np.ndarray:
        _, shape, dtype, fortran, content = self.state
        kind = np.dtype(TYPES[dtype.arguments[0]]).newbyteorder(dtype.state[1])
        return np.frombuffer(content, kind).reshape(shape, order="F" if fortran else "C")


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Saved
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
