"""Streams records into ArrayRecord shards, with the metadata that TFDS opens them by."""

import io
import json
import tempfile
import uuid
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from vlmo_jax.data.writing.leaks import Sights
from vlmo_jax.pipeline.datasets import (
    COUNTED,
    FORMAT_VERSION,
    MANIFEST,
    TFDS_VERSION,
    counts_file,
)
from vlmo_jax.pipeline.record import Record, features
from vlmo_jax.storage import paths

SHARD_BYTES = 2**31
REPORT = "skipped.jsonl"
LABELS = {
    "scene_text": "OCR words",
    "query_pictures": "query pictures",
    "with_ocr": "with OCR",
    "held_out": "left out for being in another split too",
}

Sizes = dict[str, dict[str, int]]  # what each split holds, and how many examples it lost


def describe(splits: Sizes) -> str:
    lines = []
    for split, sizes in splits.items():
        held = (f"{n:,} {LABELS.get(what, what)}" for what, n in sizes.items() if n)
        lines.append(f"  {split:{max(map(len, splits))}}  {', '.join(held)}")
    return "\n".join(lines)


@dataclass
class Shard:
    """One ArrayRecord file of a split."""

    split: str
    file: str  # in the draft's scratch folder
    size: int = 0
    counts: "array[int]" = field(default_factory=lambda: array("i"))  # COUNTED, for each record
    columns: list[str] = field(default_factory=list)  # the names that its records have

    @property
    def length(self) -> int:
        return len(self.counts) // len(COUNTED)


@dataclass
class Written:
    """What came of a run of examples."""

    shards: list[Shard] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)
    sights: Sights = field(default_factory=Sights)
    signatures: "array[int]" = field(default_factory=lambda: array("Q"))  # of each example


@dataclass(frozen=True)
class Draft:
    """A dataset in the making. Any number of processes may write shards for it."""

    name: str
    scratch: Path

    @property
    def folder(self) -> Path:
        return self.scratch / "new"

    def write(self, records: Iterable[tuple[str, Record]]) -> list[Shard]:
        """Streams them, where TFDS's own builders would hold a shard's photos in memory."""
        shards: list[Shard] = []
        current: dict[str, tuple[Shard, ArrayRecordWriter]] = {}
        remote = paths.is_remote(self.scratch)  # ArrayRecord reads buckets, and cannot write them
        with tempfile.TemporaryDirectory(dir=None if remote else self.scratch) as disk:

            def close(split: str) -> None:
                shard, writer = current.pop(split)
                writer.close()
                paths.move(Path(disk, shard.file), self.scratch / shard.file)

            for split, record in records:
                if split not in current:
                    shards.append(shard := Shard(split, uuid.uuid4().hex))
                    options = "group_size:1,uncompressed"
                    current[split] = shard, ArrayRecordWriter(f"{disk}/{shard.file}", options)
                (shard, writer), content = current[split], record.serialize()
                writer.write(content)
                shard.size += len(content)
                shard.counts.extend(len(getattr(record, each)) for each in COUNTED)
                shard.columns += [name for name in record.columns if name not in shard.columns]
                if shard.size >= SHARD_BYTES:
                    close(split)
            for split in list(current):
                close(split)
        return shards

    def drop(self, shard: Shard, numbers: Collection[int]) -> tuple[list[Shard], list[str]]:
        """Writes a shard again without some records. Gives what takes its place, and their ids."""
        reader, ids = ArrayRecordReader(str(self.scratch / shard.file)), []

        def others() -> Iterator[tuple[str, Record]]:
            for number in range(shard.length):
                record = Record.parse(reader.read())
                if number in numbers:
                    ids.append(record.id)
                else:
                    yield shard.split, record

        with closing(reader):
            shards = self.write(others())
        (self.scratch / shard.file).unlink()
        return shards, ids

    def finish(
        self,
        shards: Iterable[Shard],
        max_side: int,
        lost: Sizes,
        ocr_done: Collection[str] | None = None,
    ) -> Sizes:
        """Names the shards, and writes what describes them.

        `lost` counts the examples that each split lacks, by cause. `ocr_done` names the splits
        that OCR has read, if that is known.
        """
        import tensorflow_datasets as tfds  # here, since it takes a second to load

        by_split = defaultdict(list)
        for shard in shards:
            by_split[shard.split].append(shard)
        identity = tfds.core.DatasetIdentity(
            self.name, tfds.core.Version(TFDS_VERSION), str(self.folder), module_name=__name__
        )
        info = tfds.core.DatasetInfo(builder=identity, features=features())
        info.set_file_format("array_record")
        infos, sizes, kept = [], {}, {}
        for split, own in by_split.items():
            template = tfds.core.ShardedFileTemplate(
                self.folder, dataset_name=self.name, split=split, filetype_suffix="array_record"
            )
            for shard, path in zip(own, template.sharded_filepaths(len(own)), strict=True):
                paths.move(self.scratch / shard.file, path)
            lengths = [shard.length for shard in own]
            infos.append(tfds.core.SplitInfo(split, lengths, sum(s.size for s in own), template))
            counts = np.concatenate([shard.counts for shard in own]).reshape(-1, len(COUNTED))
            columns = dict(zip(COUNTED, counts.T, strict=True))
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **columns)
            counts_file(self.folder, split).write_bytes(buffer.getvalue())
            totals = zip(COUNTED, counts.sum(axis=0).tolist(), strict=True)
            sizes[split] = {"records": len(counts), **dict(totals)}
            sizes[split]["with_ocr"] = int(np.count_nonzero(columns["scene_text"]))
            sizes[split] |= {"skipped": 0, **lost.get(split, {})}
            kept[split] = list(dict.fromkeys(name for shard in own for name in shard.columns))
        info.set_splits(tfds.core.SplitDict(infos))
        info.write_to_directory(self.folder)
        manifest = {"format_version": FORMAT_VERSION, "max_side": max_side, "splits": sizes}
        manifest["columns"] = kept
        manifest["id"] = uuid.uuid4().hex  # by which a reader finds that it has been replaced
        if ocr_done is not None:
            manifest["ocr_done"] = sorted(ocr_done)
        (self.folder / MANIFEST).write_text(json.dumps(manifest, indent=2))
        return sizes
