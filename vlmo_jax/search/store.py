"""What an index keeps on disk: one SQLite file, so that each batch is saved whole or not at all."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vlmo_jax.errors import UserError

FORMAT_VERSION = 1
DATABASE = "index.sqlite"
BLOCK = 16_384  # vectors read at a time
# Names are blobs, because a file's name need not be UTF-8. An id is never used twice.
SCHEMA = f"""
    CREATE TABLE header (json TEXT NOT NULL);
    CREATE TABLE files (
        name BLOB PRIMARY KEY, size INTEGER NOT NULL, modified INTEGER NOT NULL,
        segments INTEGER NOT NULL
    );
    CREATE TABLE segments (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name BLOB NOT NULL REFERENCES files ON DELETE CASCADE,
        start REAL, end REAL, vector BLOB NOT NULL
    );
    CREATE INDEX segments_by_name ON segments (name, start);
    PRAGMA user_version = {FORMAT_VERSION};
"""

Vectors = Float[np.ndarray, "segments width"]
Ids = Int[np.ndarray, "segments"]


@dataclass(frozen=True)
class Header:
    folder: str
    checkpoint: str
    fingerprint: str  # of the model, wherever it lies
    width: int
    frames: int  # that the model reads of a segment
    segment_seconds: int


class Stamp(NamedTuple):
    """A file with the same stamp counts as unchanged."""

    size: int
    modified: int  # in nanoseconds

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)


class Segment(NamedTuple):
    """What one vector stands for: a picture, or a span of a video in seconds."""

    name: str  # relative to the indexed folder
    stamp: Stamp
    siblings: int  # segments in its file, itself among them
    start: float | None = None
    end: float | None = None


class Known(NamedTuple):
    stamp: Stamp
    segments: int
    saved: int  # fewer than `segments` where a run stopped inside a video


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.RLock()
        if not (folder / DATABASE).is_file():
            raise UserError(f"{folder} is no index. Make one with `vlmo index FOLDER --out=INDEX`.")
        self._connection = sqlite3.connect(folder / DATABASE, 60, check_same_thread=False)
        with self._transaction() as database:
            database.executescript("PRAGMA foreign_keys = ON; PRAGMA trusted_schema = OFF;")
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise UserError(f"{folder} was written by a newer vlmo-jax. Upgrade to read it.")
            fields = json.loads(database.execute("SELECT json FROM header").fetchone()[0])
            self.header = Header(**fields)
            for name, kind in Header.__annotations__.items():
                if not isinstance(fields[name], kind):
                    raise ValueError(f"its {name} is {fields[name]!r}")

    @classmethod
    def create(cls, folder: Path, header: Header) -> "Store":
        draft = folder / f"{DATABASE}.new"
        draft.unlink(missing_ok=True)
        database = sqlite3.connect(draft)
        database.executescript(SCHEMA)
        database.execute("INSERT INTO header VALUES (?)", [json.dumps(asdict(header))])
        database.commit()
        database.close()
        draft.replace(folder / DATABASE)
        return cls(folder)

    def close(self) -> None:
        self._connection.close()

    def set_header(self, header: Header) -> None:
        with self._transaction() as database:
            database.execute("UPDATE header SET json = ?", [json.dumps(asdict(header))])
        self.header = header

    def add(self, segments: Sequence[Segment], vectors: Vectors) -> None:
        with self._transaction() as database:
            for segment, vector in zip(segments, vectors, strict=True):
                name = os.fsencode(segment.name)
                file = name, *segment.stamp, segment.siblings
                database.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?)", file)
                row = name, segment.start, segment.end, vector.astype("<f4").tobytes()
                database.execute("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?)", row)

    def forget(self, names: Iterable[str]) -> None:
        with self._transaction() as database:
            rows = ([os.fsencode(name)] for name in names)
            database.executemany("DELETE FROM files WHERE name = ?", rows)

    def files(self) -> dict[str, Known]:
        with self._transaction() as database:
            rows = database.execute(
                "SELECT name, size, modified, files.segments, count(*) "
                "FROM files JOIN segments USING (name) GROUP BY name"
            )
            return {os.fsdecode(name): Known(Stamp(s, m), *counts) for name, s, m, *counts in rows}

    def state(self) -> tuple[int, int]:
        """How many vectors there are, and the last id. Any change to them changes one of these."""
        with self._transaction() as database:
            count = database.execute("SELECT count(*) FROM segments").fetchone()[0]
            return count, database.execute("SELECT max(id) FROM segments").fetchone()[0] or 0

    def revision(self) -> int:
        """Changes whenever another writer has saved something."""
        with self._transaction() as database:
            return database.execute("PRAGMA data_version").fetchone()[0]

    def segments(self, ids: Sequence[int]) -> tuple[dict[int, Segment], Vectors]:
        """Those of the ids that are still there, and their vectors in the same order."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT vector, id, name, size, modified, files.segments, start, end "
                "FROM segments JOIN files USING (name) "
                "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
                [json.dumps(ids)],
            ).fetchall()
            found = {
                id: Segment(_inside(os.fsdecode(name)), Stamp(size, modified), *rest)
                for _, id, name, size, modified, *rest in rows
            }
            return found, self._stack([row[0] for row in rows])

    def blocks(self) -> Iterator[tuple[Ids, Vectors]]:
        """Every vector, in the order of the ids."""
        query, last = "SELECT id, vector FROM segments WHERE id > ? ORDER BY id LIMIT ?", 0
        while True:
            with self._transaction() as database:
                if not (rows := database.execute(query, [last, BLOCK]).fetchall()):
                    return
                ids, blobs = zip(*rows, strict=True)
                vectors, last = self._stack(blobs), ids[-1]
            yield np.array(ids), vectors

    def _stack(self, blobs: Sequence[bytes]) -> Vectors:
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), self.header.width)
        if not np.isfinite(vectors).all():
            raise ValueError("a vector is not finite")
        return vectors

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection:
                yield self._connection
        except UserError:
            raise
        except (sqlite3.Error, ValueError, TypeError) as error:
            kind = getattr(error, "sqlite_errorname", "")
            if kind.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_READONLY")):
                raise UserError(f"Cannot use {self.folder}: {error}. Try again.") from error
            raise UserError(
                f"The index {self.folder} is damaged: {error}. Copy it again, or remove it and run "
                "`vlmo index`."
            ) from error


def _inside(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"it names {name!r}, which is outside its folder")
    return name
