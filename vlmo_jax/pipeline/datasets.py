"""Prepared datasets: where they are, and random access to a split's records."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.record import Record, example_proto
from vlmo_jax.pipeline.shards import Shards
from vlmo_jax.storage.paths import as_path

FORMAT_VERSION = 3  # format 1 had no columns, and format 2 no query pictures
TFDS_VERSION = "1.0.0"
MANIFEST = "vlmo.json"
# The fields of a record that a split's counts file has.
COUNTED = ("frames", "captions", "questions", "scene_text", "objects", "query_pictures")


def data_root(data_dir: str = "") -> Path:
    return as_path(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def dataset_folder(name: str, data_dir: str = "") -> Path:
    return data_root(data_dir) / name / TFDS_VERSION


def counts_file(folder: Path, split: str) -> Path:
    return folder / f"{split}.counts.npz"


class Dataset:
    """A prepared dataset, which gives its splits by name."""

    def __init__(self, name: str, data_dir: str = "") -> None:
        self.name, self.data_dir, self.folder = name, data_dir, dataset_folder(name, data_dir)
        if not (self.folder / MANIFEST).exists():
            root = data_root(data_dir)
            found = sorted(path.parts[-3] for path in root.glob(f"*/*/{MANIFEST}"))
            raise UserError(
                f"No dataset {name!r} in {root} (it holds: {', '.join(found) or 'none'}). "
                f"Make it with `vlmo prepare FORMAT SOURCE --name={name}`, or set data_dir."
            )
        with _undamaged(self.folder / MANIFEST):
            self._opened = (self.folder / MANIFEST).read_bytes()
            self.manifest = json.loads(self._opened)
            if self.manifest["format_version"] > FORMAT_VERSION:
                raise UserError(f"Dataset {name!r} is from a newer vlmo-jax. Upgrade to read it.")
            self._splits = list(self.manifest["splits"])

    def __repr__(self) -> str:
        sizes = (f"{name}: {x['records']:,}" for name, x in self.manifest["splits"].items())
        return f"<dataset {self.name} in {self.folder}, with records in {', '.join(sizes)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __contains__(self, split: str) -> bool:
        return split in self._splits

    def __getitem__(self, split: str) -> "Split":
        if split not in self:
            raise unknown(f"split of {self.name}:", split, self._splits)
        try:
            with _undamaged(self.folder):
                return Split(self, split)
        finally:  # only now is it sure that what was read, or was missing, belongs to this dataset
            self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raises if another dataset has taken this one's place. Each has its own manifest."""
        with suppress(FileNotFoundError):
            if (self.folder / MANIFEST).read_bytes() == self._opened:
                return
        raise UserError(
            f"Another command replaced {self.name} or removed it while this one was reading it. "
            "This one stops, so as not to mix the two. Run it again to read the new dataset."
        )


class Split:
    """A sequence of records, with what can be known of them without reading any."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self.name, self._dataset = f"{dataset.name}/{split}", dataset
        self.skipped: int = dataset.manifest["splits"][split]["skipped"]
        self.columns: tuple[str, ...] = tuple(dataset.manifest.get("columns", {}).get(split, ()))
        with counts_file(dataset.folder, split).open("rb") as file, np.load(file) as counts:
            self.counts: dict[str, np.ndarray] = dict(counts)
        for field in COUNTED:  # earlier formats lack some
            self.counts.setdefault(field, np.zeros_like(self.counts["frames"]))
        self.has_scene_text = bool(self.counts["scene_text"].any())
        # OCR may have run and found nothing. Unless `annotate` says where, it ran on all or none.
        any_words = any(sizes["scene_text"] for sizes in dataset.manifest["splits"].values())
        self.ocr_done = split in dataset.manifest.get("ocr_done", [split] if any_words else [])
        self.has_objects = bool(self.counts["objects"].any())
        self.has_query_pictures = bool(self.counts["query_pictures"].any())
        self.has_clips = bool(self.counts["frames"].max() > 1)
        self._shards = Shards(dataset.folder, split, dataset.check_unchanged)
        example_proto()  # here, since loading TFDS breaks imports on other threads

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        example_proto()  # likewise in a worker process

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, index: int) -> Record:
        if not 0 <= index < len(self):
            raise IndexError(f"{self.name} has {len(self):,} records, and none numbered {index}.")
        try:
            with _undamaged(self._dataset.folder):
                return Record.parse(self._shards[int(index)])
        except UserError:
            self._dataset.check_unchanged()  # a shard that was swapped away looks damaged
            raise

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    def checksum(self, sampled: int = 0) -> int:
        """Of all records, or of so many evenly spaced ones. Workdirs hold it, so it must stay."""
        last = len(self) - 1
        numbers = np.linspace(0, last, sampled, dtype=int) if sampled else np.arange(last + 1)
        checksum = 0
        for record in read_ahead(self.__getitem__, numbers.tolist()):
            texts: tuple = record.captions, record.questions, record.scene_text, record.objects
            texts += tuple(sorted(record.columns.items()))
            pictures = b"".join(record.frames + record.query_pictures)
            checksum = zlib.crc32(pictures + json.dumps(texts).encode(), checksum)
        return checksum


@contextmanager
def _undamaged(place: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # JSON, NumPy, protobuf and ArrayRecord each have their own kinds
        raise UserError(
            f"Cannot read {place} ({type(error).__name__}: {str(error)[:300]}). If it is damaged, "
            "copy it again, or prepare it again with --overwrite."
        ) from error
