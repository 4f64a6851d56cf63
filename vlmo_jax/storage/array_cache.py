"""Arrays on a disk, each under the digest of what it was computed from.

This is not diskcache. That keeps its index in SQLite with a write-ahead log, which hosts cannot
share over a network disk. It also unpickles whatever entry its index marks as a pickle, and its
limit is a fixed size, where ours follows the room that checkpoints leave.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from vlmo_jax.console import log
from vlmo_jax.storage.digests import digest
from vlmo_jax.storage.paths import replacing

CHECKSUM_BYTES = 32

Compute = Callable[[list[int]], Iterable[np.ndarray]]


class CacheDisk:
    """Keeps the caches under `root` to half of the room that their disk has beyond `reserve`.

    An entry is the file `root/CACHE/BUCKET/KEY`. Room is made a bucket at a time, first in the
    cache that was opened longest ago.
    """

    def __init__(self, root: Path, reserve: int = 0) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root, self._reserve = root, reserve
        self._open: set[Path] = set()
        self._sizes: dict[Path, int] = {}  # of each bucket, in the order in which they go
        self._used, self.was_full = 0, False
        with suppress(FileNotFoundError):  # another run is making room too
            for bucket in sorted(root.glob("*/*/"), key=lambda each: each.parent.stat().st_mtime):
                self.count(bucket, sum(entry.stat().st_size for entry in os.scandir(bucket)))

    def open(self, name: str) -> Path:
        folder = self.root / name
        with suppress(OSError):  # it is new
            os.utime(folder)
        self._open.add(folder)
        return folder

    def count(self, bucket: Path, added_bytes: int) -> None:
        self._sizes[bucket] = self._sizes.get(bucket, 0) + added_bytes
        self._used += added_bytes

    def make_room(self, wanted: int) -> bool:
        """Whether so many more bytes may be stored. An open cache loses nothing for them, since
        each epoch would then drop what the next one reads."""
        if self._is_over(wanted):
            self._shrink([each for each in self._sizes if each.parent not in self._open], wanted)
        is_full = self._is_over(wanted)
        if is_full and not self.was_full:
            self.was_full = True
            log.warning(
                f"{self.root} has no room for more, so the rest is computed again in each epoch. "
                "Set XDG_CACHE_HOME to a folder on a larger disk."
            )
        return not is_full

    def give_way(self) -> None:
        """To whatever else has filled the disk, such as checkpoints."""
        if self._is_over(0):
            self._shrink(sorted(self._sizes, key=lambda each: each.parent in self._open), 0)

    def _shrink(self, buckets: list[Path], wanted: int) -> None:
        for bucket in buckets:
            if not self._is_over(wanted):
                return
            shutil.rmtree(bucket, ignore_errors=True)
            self._used -= self._sizes.pop(bucket)

    def _is_over(self, wanted: int) -> bool:
        left = shutil.disk_usage(self.root).free - self._reserve - wanted
        return self._used + wanted > left


class ArrayCache:
    """A file for each array: its bytes, then their digest. Many processes may share the folder."""

    def __init__(self, disk: CacheDisk, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._disk, self._folder, self._shape, self._dtype = disk, disk.open(name), shape, dtype

    def rows(self, keys: Sequence[str], compute: Compute) -> np.ndarray:
        """The arrays of these keys, stacked. `compute` gives those that are missing, by place."""
        found = {key: array for key in set(keys) if (array := self.get(key)) is not None}
        missing = {key: place for place, key in enumerate(keys) if key not in found}  # each once
        for key, array in zip(missing, compute(list(missing.values())), strict=True):
            found[key] = array
            self.put(key, array)
        return np.stack([found[key] for key in keys])

    def get(self, key: str) -> np.ndarray | None:
        """None if it is absent or damaged."""
        try:
            stored = np.fromfile(self._file(key), np.uint8)
        except FileNotFoundError:
            return None
        content, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
        if checksum.tobytes() != digest(content).encode():
            return None
        return content.view(self._dtype).reshape(self._shape)

    def put(self, key: str, array: np.ndarray) -> None:
        """What finds no room is not stored, and will be computed again."""
        file, content = self._file(key), array.tobytes() + digest(array).encode()
        with suppress(OSError):  # a quota may be reached while the disk has room
            if self._disk.make_room(len(content)):
                file.parent.mkdir(parents=True, exist_ok=True)
                with replacing(file) as scratch:
                    scratch.write_bytes(content)
                self._disk.count(file.parent, len(content))

    def _file(self, key: str) -> Path:
        return self._folder / key[:2] / key
