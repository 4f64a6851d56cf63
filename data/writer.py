"""Streams records into ArrayRecord shards, with the metadata that TFDS opens them by."""

import json
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from vlmo_jax.pipeline.datasets import (
    COUNTED,
    FORMAT_VERSION,
    MANIFEST,
    TFDS_VERSION,
    counts_file,
    data_root,
    dataset_folder,
)
from vlmo_jax.pipeline.record import FEATURES, Record

SHARD_BYTES = 2**31
REPORT = "skipped.jsonl"
LABELS = {"scene_text": "OCR words", "with_ocr": "with OCR"}

Sizes = dict[str, dict[str, int]]  # what each split holds, and how many examples it lost


def describe(splits: Sizes) -> str:
    lines = []
    for split, sizes in splits.items():
        held = (f"{n:,} {LABELS.get(what, what)}" for what, n in sizes.items() if n)
        lines.append(f"  {split:{max(map(len, splits))}}  {', '.join(held)}")
    return "\n".join(lines)


@contextmanager
def writing(name: str, data_dir: str) -> Iterator["DatasetWriter"]:
    """The dataset takes its place, and any older one's, only if the block ends well."""
    data_root(data_dir).mkdir(parents=True, exist_ok=True)
    target = dataset_folder(name, data_dir)
    same_disk = target.parent if target.exists() else data_root(data_dir)
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=same_disk) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield DatasetWriter(new, name)
        target.parent.mkdir(exist_ok=True)
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


class DatasetWriter:
    """TFDS's own builders hold a shard's examples in memory, which photos do not allow."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir()
        self.folder, self.name = folder, name
        self.splits: dict[str, list[int]] = {}  # the number of records in each shard
        self._open: dict[str, ArrayRecordWriter] = {}
        self._bytes: dict[str, int] = defaultdict(int)
        self._counts: dict[str, array[int]] = defaultdict(lambda: array("i"))

    def add(self, split: str, record: Record) -> None:
        shards = self.splits.setdefault(split, [])
        if self._bytes[split] >= len(shards) * SHARD_BYTES:
            if shards:
                self._open[split].close()
            path = self.folder / f"{split}.{len(shards)}"
            self._open[split] = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
            shards.append(0)
        content = record.serialize()
        self._open[split].write(content)
        shards[-1] += 1
        self._bytes[split] += len(content)
        self._counts[split].extend(len(getattr(record, field)) for field in COUNTED)

    def finish(self, max_side: int, skipped: Mapping[str, int]) -> Sizes:
        identity = tfds.core.DatasetIdentity(
            self.name, tfds.core.Version(TFDS_VERSION), str(self.folder), module_name=__name__
        )
        info = tfds.core.DatasetInfo(builder=identity, features=FEATURES)
        info.set_file_format("array_record")
        infos, sizes = [], {}
        for split, shards in self.splits.items():
            self._open[split].close()
            template = tfds.core.ShardedFileTemplate(
                self.folder, dataset_name=self.name, split=split, filetype_suffix="array_record"
            )
            for number, path in enumerate(template.sharded_filepaths(len(shards))):
                (self.folder / f"{split}.{number}").rename(path)
            infos.append(tfds.core.SplitInfo(split, shards, self._bytes[split], template))
            counts = np.array(self._counts[split]).reshape(-1, len(COUNTED))
            columns = dict(zip(COUNTED, counts.T, strict=True))
            np.savez(counts_file(self.folder, split), allow_pickle=False, **columns)
            totals = zip(COUNTED, counts.sum(axis=0).tolist(), strict=True)
            sizes[split] = {"records": len(counts), **dict(totals)}
            sizes[split]["with_ocr"] = int(np.count_nonzero(columns["scene_text"]))
            sizes[split]["skipped"] = skipped[split]
        info.set_splits(tfds.core.SplitDict(infos))
        info.write_to_directory(self.folder)
        manifest = {"format_version": FORMAT_VERSION, "max_side": max_side, "splits": sizes}
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=2))
        return sizes
