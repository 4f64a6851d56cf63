"""Reads the tensors of a file that `torch.save` wrote, without PyTorch."""

import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.storage.pickles import RestrictedUnpickler

STORAGE_TYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
# Where trainers put the model, beside such things as the optimizer or an average of the weights.
MODEL_KEYS = ("state_dict", "model", "module", "model_state_dict", "model_state", "net")


def read_torch(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        content = _unpickle(archive)
    if not isinstance(content, dict):
        raise UserError(
            f"{path} is a whole PyTorch module or a TorchScript program, and vlmo-jax runs no code "
            "from a file. Save its state_dict(), or give the model in transformers' form."
        )
    return _state_dict(content, path)


def _state_dict(content: dict, path: Path) -> dict[str, np.ndarray]:
    """The model's tensors: under a usual key, or else in the one dict that holds the most."""
    inner = {key: value for key, value in content.items() if isinstance(value, dict)}
    for key in MODEL_KEYS:
        if key in inner and (tensors := _state_dict(inner[key], path)):
            return tensors
    candidates = {key: _tensors(value) for key, value in inner.items()}
    most = max(map(len, candidates.values()), default=0)
    if len(_tensors(content)) >= most:
        return _tensors(content)
    largest = [key for key, tensors in candidates.items() if len(tensors) == most]
    if len(largest) > 1:
        raise UserError(
            f"{path} holds several models, under {' and '.join(map(repr, largest))}. Save the one "
            "that you want in a file of its own."
        )
    return candidates[largest[0]]


def _tensors(content: dict) -> dict[str, np.ndarray]:
    return {str(key): value for key, value in content.items() if isinstance(value, np.ndarray)}


def _unpickle(archive: zipfile.ZipFile) -> Any:
    (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    read = cache(archive.read)  # tensors may share a storage

    def storage(saved: tuple) -> tuple[bytes, str]:
        _, kind, key, *_ = saved
        return read(f"{name.removesuffix('.pkl')}/{key}"), kind

    stand_ins = {
        **{("torch", kind): kind for kind in STORAGE_TYPES},
        ("torch", "_rebuild_tensor_v2"): lambda *arguments: _view(*arguments[:4]),
        ("torch", "_rebuild_parameter"): lambda tensor, *_: tensor,
    }
    with archive.open(name) as file:
        return RestrictedUnpickler(file, stand_ins, _inert_class, storage).load()


def _inert_class() -> type:
    """A new one each time, since a pickle can set a class's attributes."""

    class Inert:
        """Stands in for any other class or function, such as that of a trainer's config."""

        def __init__(self, *arguments: Any, **options: Any) -> None: ...

        __call__ = __setstate__ = __setitem__ = append = extend = __init__

    return Inert


def _view(
    storage: tuple[bytes, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    """NumPy checks that the view lies inside the storage."""
    content, dtype = storage[0], np.dtype(STORAGE_TYPES[storage[1]])
    size = dtype.itemsize
    return np.ndarray(shape, dtype, content, offset * size, [step * size for step in strides])
