"""The config keys that name something, and that may be given the thing itself.

The key then holds a name that carries the thing. So messages, flags and a workdir's
experiment.json see a text, as they do for any other run.
"""

import os
from typing import Any

from ml_collections import FieldReference

from vlmo_jax.errors import UserError
from vlmo_jax.inference.bundles import bundle_of
from vlmo_jax.inference.model import LoadedModel
from vlmo_jax.inference.sources import HeldCheckpoint
from vlmo_jax.pipeline.datasets import Dataset


class DatasetName(str):
    """The name of a dataset that `prepare` returned, which knows where that lies."""

    data_dir: str


class PathKey(FieldReference):
    """A text that may be set to a path."""

    def set(self, value: Any, type_safe: bool = True) -> None:
        is_plain = value is None or isinstance(value, str | FieldReference)
        name = value if is_plain else self.name_of(value)
        super().set(name, type_safe)
        self._value = name  # the base class has kept only its text

    def name_of(self, value: Any) -> str:
        return os.fspath(value)


class DatasetKey(PathKey):
    """A dataset's name, which may be set to the dataset."""

    def name_of(self, value: Any) -> str:
        if not isinstance(value, Dataset):
            raise UserError(
                'A dataset is what `vlmo_jax.prepare` returns, its name, or names as in "a,b", '
                f"not {type(value).__name__}."
            )
        name = DatasetName(value.name)
        name.data_dir = value.data_dir
        return name


class CheckpointKey(PathKey):
    """A checkpoint's name, which may be set to a loaded model."""

    def name_of(self, value: Any) -> str:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not isinstance(value, LoadedModel):
            raise UserError(
                "A checkpoint is what `vlmo_jax.load` returns, a path or a Hugging Face id, not "
                f"{type(value).__name__}."
            )
        return HeldCheckpoint.of(bundle_of(value._run))


NAMING_KEYS = {
    "dataset": DatasetKey,
    **dict.fromkeys(("init_from", "init_text_from", "teacher"), CheckpointKey),
    **dict.fromkeys(("data_dir", "answers", "tokenizer"), PathKey),
}
