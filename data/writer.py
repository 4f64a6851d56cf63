"""Streams records into ArrayRecord shards, with the metadata that TFDS opens them by."""

from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from vlmo_jax.pipeline.datasets import COUNTED, TFDS_VERSION, counts_file
from vlmo_jax.pipeline.record import FEATURES, Record

SHARD_BYTES = 2**31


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

    def finish(self) -> dict[str, dict[str, int]]:
        """Returns how many records, frames, captions and questions each split holds."""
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
            np.save(counts_file(self.folder, split), counts)
            totals = zip(COUNTED, counts.sum(axis=0).tolist(), strict=True)
            sizes[split] = {"records": len(counts), **dict(totals)}
        info.set_splits(tfds.core.SplitDict(infos))
        info.write_to_directory(self.folder)
        return sizes
