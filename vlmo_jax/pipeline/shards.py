"""Random access to the ArrayRecord files of a split."""

import json
import threading
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any


class Shards:
    """A sequence of serialized records. Threads may share it, and a process may be sent it.

    Each file is opened at its first read, and is then held, so that it is still there to read
    when its dataset has been replaced. `check` raises if that happened before it was opened.
    """

    def __init__(self, folder: Path, split: str, check: Callable[[], None]) -> None:
        # TFDS's own data source does not tell when it opens a file, so we read its list of them.
        info = json.loads((folder / "dataset_info.json").read_bytes())
        (lengths,) = (each["shardLengths"] for each in info["splits"] if each["name"] == split)
        stem, count = f"{info['name']}-{split}.array_record", len(lengths)
        self._files = [str(folder / f"{stem}-{n:05d}-of-{count:05d}") for n in range(count)]
        self._starts = [0, *accumulate(map(int, lengths))]
        self._check = check
        self._hold_nothing()

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> bytes:
        shard = bisect_right(self._starts, index) - 1
        reader = self._readers.get(shard) or self._open(shard)
        return reader.read([index - self._starts[shard]])[0]

    def _open(self, shard: int) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        with self._locks[shard]:
            if shard not in self._readers:
                # The settings that ArrayRecord's own data source has for random access.
                reader = ArrayRecordReader(
                    self._files[shard], "readahead_buffer_size:0", file_reader_buffer_size=2**15
                )
                if not reader.ok():
                    reader.close()  # which raises the cause
                self._check()
                self._readers[shard] = reader
        return self._readers[shard]

    def _hold_nothing(self) -> None:
        self._readers: dict[int, Any] = {}
        self._locks = [threading.Lock() for _ in self._files]

    def __getstate__(self) -> tuple:
        return self._files, self._starts, self._check

    def __setstate__(self, state: tuple) -> None:
        self._files, self._starts, self._check = state
        self._hold_nothing()
