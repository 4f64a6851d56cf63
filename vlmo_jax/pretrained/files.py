"""Reads tensors from safetensors, PyTorch and Paddle files, without running any code in them."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from vlmo_jax.errors import UserError
from vlmo_jax.storage.pickles import read_pickle

STORAGE_TYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,  # importing jax also teaches NumPy this type, for safetensors
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
NESTED_UNDER = ("state_dict", "model", "module")
# One whole file goes before shards, and before a user's copy such as model_old.safetensors.
TRANSFORMERS_WEIGHTS = (
    "model.safetensors",
    "model*.safetensors",
    "pytorch_model.bin",
    "pytorch_model*.bin",
)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.numpy.load_file(path)
        return _read_paddle(path) if path.suffix.lower() == ".pdparams" else _read_torch(path)
    except UserError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(
            f"Cannot read {path} as safetensors, .pdparams or PyTorch 1.6 or later ({error}). "
            "If it is one, its download may be incomplete."
        ) from error


def read_folder(folder: Path, *patterns: str) -> dict[str, np.ndarray]:
    """The tensors of all files that match the first pattern which matches any."""
    for pattern in patterns:
        if paths := sorted(folder.glob(pattern)):
            return _read_shards(paths)
    raise UserError(f"{folder} has no weights: no {' and no '.join(patterns)}.")


def _read_shards(paths: list[Path]) -> dict[str, np.ndarray]:
    tensors: dict[str, np.ndarray] = {}
    for path in paths:
        shard = read_tensors(path)
        if twice := tensors.keys() & shard.keys():
            raise UserError(
                f"{path} holds {min(twice)}, and so does a file beside it, so they are not shards "
                "of one model. Move the other model's files out of the folder."
            )
        tensors |= shard
    return tensors


def _read_paddle(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        return {k: v for k, v in read_pickle(file).items() if isinstance(v, np.ndarray)}


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        content = _TensorUnpickler(archive).load()
    if not isinstance(content, dict):
        raise UserError(
            f"{path} is a whole PyTorch module or a TorchScript program, and vlmo-jax runs no code "
            "from a file. Save its state_dict(), or give the model in transformers' form."
        )
    content = next((content[k] for k in NESTED_UNDER if isinstance(content.get(k), dict)), content)
    return {k.removeprefix("module."): v for k, v in content.items() if isinstance(v, np.ndarray)}


class _Inert:
    """Stands in for every class and function that a pickle names, such as a trainer's config."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    __call__ = __setstate__ = __setitem__ = append = extend = __init__


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(archive.open(name))
        self._archive, self._root = archive, name.removesuffix("data.pkl")
        self._storages: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in STORAGE_TYPES:
            return name
        return {
            ("collections", "OrderedDict"): OrderedDict,
            ("torch._utils", "_rebuild_tensor_v2"): lambda *args: _view(*args[:4]),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
        }.get((module, name), type("Inert", (_Inert,), {}))

    def persistent_load(self, saved: Any) -> tuple[bytes, str]:
        _, kind, key, *_ = saved
        if key not in self._storages:
            self._storages[key] = self._archive.read(f"{self._root}data/{key}")
        return self._storages[key], kind


def _view(
    storage: tuple[bytes, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    """NumPy checks that the view lies inside the storage."""
    content, dtype = storage[0], np.dtype(STORAGE_TYPES[storage[1]])
    size = dtype.itemsize
    return np.ndarray(shape, dtype, content, offset * size, [step * size for step in strides])
