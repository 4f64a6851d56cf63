"""Reads tensors from safetensors, PyTorch and Paddle files, without running any code in them."""

import math
import re
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors

from vlmo_jax.errors import UserError, explained
from vlmo_jax.pretrained.torch_files import read_torch
from vlmo_jax.storage.pickles import read_pickle

Tensors = dict[str, np.ndarray]  # by their names in the file

SAFETENSORS_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "U8": np.uint8,
    "BOOL": np.bool_,
}
# What DistributedDataParallel, torch.compile, FSDP and activation checkpointing add to a name.
WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
# One whole file goes before shards, and before a user's copy such as model_old.safetensors.
TRANSFORMERS_WEIGHTS = (
    "model.safetensors",
    "model*.safetensors",
    "pytorch_model.bin",
    "pytorch_model*.bin",
)


def read_tensors(path: Path) -> Tensors:
    """Under the names that the model has outside any wrapper. They may be read-only views."""
    readers = {".safetensors": _map_safetensors, ".pdparams": _read_paddle}
    with explained(
        lambda error: (
            f"Cannot read {path} as safetensors, .pdparams or PyTorch 1.6 or later "
            f"({error}). If it is one, its download may be incomplete."
        )
    ):
        tensors = readers.get(path.suffix.lower(), read_torch)(path)
    return {WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}


def read_folder(folder: Path, *patterns: str) -> Tensors:
    """The tensors of all files that match the first pattern which matches any."""
    for pattern in patterns:
        if paths := sorted(folder.glob(pattern)):
            return _read_shards(paths)
    raise UserError(f"{folder} has no weights: no {' and no '.join(patterns)}.")


def _read_shards(paths: list[Path]) -> Tensors:
    tensors: Tensors = {}
    for path in paths:
        shard = read_tensors(path)
        if twice := tensors.keys() & shard.keys():
            raise UserError(
                f"{path} holds {min(twice)}, and so does a file beside it, so they are not shards "
                "of one model. Move the other model's files out of the folder."
            )
        tensors |= shard
    return tensors


def _read_paddle(path: Path) -> Tensors:
    with path.open("rb") as file:
        return {k: v for k, v in read_pickle(file).items() if isinstance(v, np.ndarray)}


def _map_safetensors(path: Path) -> Tensors:
    """Views of the file. `load_file` would copy all of it, only for the device to copy it again."""
    with safetensors.safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        layouts = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
    # `safe_open` has checked that the tensors follow each other, up to the end of the file.
    content = np.memmap(path, mode="r")
    end, tensors = len(content), {}
    for name, (kind, shape) in reversed(layouts.items()):
        if kind not in SAFETENSORS_TYPES:
            raise UserError(f"{path} holds {name} as {kind}. Give a model that is not quantised.")
        dtype = np.dtype(SAFETENSORS_TYPES[kind])
        end -= dtype.itemsize * math.prod(shape)
        tensors[name] = np.ndarray(shape, dtype, content, offset=end)
    return {name: tensors[name] for name in layouts}
