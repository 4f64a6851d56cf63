"""Prepared datasets: where they are, and random access to a split's records.

Grain, TFDS and JAX take seconds to load, so each is imported where it is used.
"""

import importlib
import json
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.pipeline.record import Record
from vlmo_jax.storage.paths import as_path

FORMAT_VERSION = 2  # format 1 had no columns
TFDS_VERSION = "1.0.0"
MANIFEST = "vlmo.json"
COUNTED = ("frames", "captions", "questions", "scene_text", "objects")  # in a split's counts file

T = TypeVar("T")


def data_root(data_dir: str = "") -> Path:
    return as_path(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def dataset_folder(name: str, data_dir: str = "") -> Path:
    return data_root(data_dir) / name / TFDS_VERSION


def counts_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.counts.npz"


class Dataset:
    """A prepared dataset, which gives its splits by name."""

    def __init__(self, name: str, data_dir: str = "") -> None:
        """Opens a prepared dataset. A rendered one is prepared on first use."""
        self.name, self.folder = name, dataset_folder(name, data_dir)
        if not (self.folder / MANIFEST).exists():
            rendered = importlib.import_module("vlmo_jax.data").prepare_rendered(name, data_dir)
            if not rendered:
                root = data_root(data_dir)
                found = sorted(path.parts[-3] for path in root.glob(f"*/*/{MANIFEST}"))
                raise UserError(
                    f"No dataset {name!r} in {root} (it holds: {', '.join(found) or 'none'}). "
                    f"Make it with `vlmo prepare FORMAT SOURCE --name={name}`, or set data_dir."
                )
        with _undamaged(self.folder / MANIFEST):
            self.manifest = json.loads((self.folder / MANIFEST).read_text(encoding="utf-8"))
            if self.manifest["format_version"] > FORMAT_VERSION:
                raise UserError(f"Dataset {name!r} is from a newer vlmo-jax. Upgrade to read it.")
            self._splits = list(self.manifest["splits"])

    def __contains__(self, split: str) -> bool:
        return split in self._splits

    def __getitem__(self, split: str) -> "Split":
        if split not in self:
            raise unknown(f"split of {self.name}:", split, self._splits)
        with _undamaged(self.folder):
            return Split(self, split)


class Split:
    """A sequence of records, with what can be known of them without reading any."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        import tensorflow_datasets as tfds

        self.name, self._folder = f"{dataset.name}/{split}", dataset.folder
        self.skipped: int = dataset.manifest["splits"][split]["skipped"]
        self.columns: tuple[str, ...] = tuple(dataset.manifest.get("columns", {}).get(split, ()))
        with counts_file(dataset.folder, split).open("rb") as file, np.load(file) as counts:
            self.counts: dict[str, np.ndarray] = dict(counts)
        self.counts.setdefault("objects", np.zeros_like(self.counts["frames"]))
        self.has_scene_text = bool(self.counts["scene_text"].any())
        self.has_objects = bool(self.counts["objects"].any())
        self.has_clips = bool(self.counts["frames"].max() > 1)
        self._source = tfds.builder_from_directory(dataset.folder).as_data_source(
            split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Record:
        with _undamaged(self._folder):
            return Record.parse(self._source[index])

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))


@contextmanager
def _undamaged(place: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # JSON, NumPy, TFDS and ArrayRecord each have their own kinds
        raise UserError(
            f"Cannot read {place} ({type(error).__name__}: {str(error)[:300]}). If it is damaged, "
            "copy it again, or prepare it again with --overwrite."
        ) from error


def open_datasets(names: Collection[str], data_dir: str) -> list[Dataset]:
    """The leading host goes first, so that hosts with one disk prepare a rendered dataset once."""
    from vlmo_jax.distributed import hosts

    for turn in (True, False):
        with hosts.together():
            if hosts.is_leader() == turn:
                datasets = [Dataset(name, data_dir) for name in names]
    return datasets


def cores() -> int:
    """Those that this process may use: a scheduler often gives it a part of the machine."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def read_ahead(work: Callable[[int], T], count: int) -> Iterator[T]:
    """`work(0)`, `work(1)` and so on in order, computed a little ahead on other threads."""
    import grain

    options = grain.ReadOptions(min(cores(), 16), prefetch_buffer_size=64)
    return iter(grain.MapDataset.range(count).map(work).to_iter_dataset(options) if count else ())
