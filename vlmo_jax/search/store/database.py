"""What an index keeps on disk: one SQLite file, so that each batch is saved whole or not at all."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.media.revisions import DECODER
from vlmo_jax.media.tiles import Tile
from vlmo_jax.search.store.formats import FORMAT_1, FORMAT_VERSION, UPGRADES, Header
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.storage.full_disk import full_disk_sign
from vlmo_jax.storage.paths import replacing

DATABASE = "index.sqlite"
OWNER_ONLY = 0o600  # the vectors and the words tell what is in private photos
BLOCK = 16_384  # vectors read at a time
SEGMENT_TABLES = "segments JOIN files USING (name)"

Vectors = Float[np.ndarray, "segments width"]
Ids = Int[np.ndarray, "segments"]


class Known(NamedTuple):
    """What the index holds of one file."""

    stamp: Stamp
    segments: int
    saved: int  # fewer than `segments` where a run stopped inside the file
    decoder: int
    inspected: bool  # for its day, its pages and its tiles


class Counts(NamedTuple):
    """How many files of each kind an index has."""

    pictures: int
    videos: int
    documents: int


class Store:
    """An open `index.sqlite`, which threads may share. Only `upgrade` changes its format."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.RLock()
        if not (folder / DATABASE).is_file():
            raise UserError(f"{folder} is no index. Make one with `vlmo index FOLDER --out=INDEX`.")
        self._opened = (folder / DATABASE).stat()
        self._connection = sqlite3.connect(folder / DATABASE, 60, check_same_thread=False)
        with self.transaction() as database:
            database.executescript("PRAGMA foreign_keys = ON; PRAGMA trusted_schema = OFF;")
        self.read_header()

    @classmethod
    def create(cls, folder: Path, header: Header) -> "Store":
        with _explained(folder), replacing(folder / DATABASE) as draft:
            draft.touch(OWNER_ONLY)  # SQLite gives its journal the same mode
            with closing(sqlite3.connect(draft)) as database:
                database.executescript(FORMAT_1 + "".join(UPGRADES))
                database.execute("INSERT INTO header VALUES (?)", [header.to_json()])
                database.commit()
        return cls(folder)

    def upgrade(self) -> None:
        """Brings an older format up to today's, a format in each transaction."""
        if self.version == FORMAT_VERSION:
            return
        if self.version < 3:  # from then on, a wider mode is the user's own choice
            with suppress(PermissionError):  # it is another account's, or the disk has no modes
                (self.folder / DATABASE).chmod(OWNER_ONLY)
        with self.transaction() as database:
            database.executescript("".join(UPGRADES[self.version - 1 :]))
        self.read_header()

    def close(self) -> None:
        self._connection.close()

    def is_replaced(self) -> bool:
        """Whether another file has taken this one's place. One that was removed still reads."""
        try:
            return not os.path.samestat(self._opened, (self.folder / DATABASE).stat())
        except OSError:
            return False

    def revision(self) -> int:
        """Changes whenever another writer has saved something."""
        return self.column("PRAGMA data_version")[0]

    def read_header(self) -> None:
        """And the format's version, which another program may have upgraded."""
        folder = self.folder
        with self.transaction() as database:
            self.version: int = database.execute("PRAGMA user_version").fetchone()[0]
            if self.version > FORMAT_VERSION:
                raise UserError(f"{folder} was written by a newer vlmo-jax. Upgrade to read it.")
            if not self.version:
                raise UserError(f"{folder / DATABASE} is no index of ours. Name another folder.")
            self.header = Header.from_json(*database.execute("SELECT json FROM header").fetchone())

    def change_header(self, **changes: Any) -> None:
        header = replace(self.header, **changes)
        self.rows("UPDATE header SET json = ?", header.to_json())
        self.header = header

    def add(
        self, segments: Sequence[Segment], vectors: Vectors, words: Mapping[Segment, str] = {}
    ) -> None:
        """A file's first segment takes the place of all that was stored of the file.

        `words` has the searchable text of those segments that need no OCR.
        """
        with self.transaction() as database:
            _delete(database, (each.name for each in segments if not each.place))
            for segment, vector in zip(segments, vectors, strict=True):
                name = os.fsencode(segment.name)
                file = name, *segment.stamp, segment.siblings, DECODER, segment.taken
                database.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?, 1)", file)
                tile = segment.tile or (None, None)
                row = name, segment.start, segment.end, as_blob(vector), segment.page, *tile
                added = database.execute("INSERT INTO segments VALUES (NULL,?,?,?,?,?,?,?)", row)
                if segment in words:
                    text = added.lastrowid, words[segment]
                    database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", text)

    def forget(self, names: Iterable[str]) -> None:
        with self.transaction() as database:
            _delete(database, names)

    def confirm_decoder(self, names: Iterable[str]) -> None:
        """Notes that today's decoding gives these files the pixels that were embedded."""
        rows = ([DECODER, os.fsencode(name)] for name in names)
        with self.transaction() as database:
            database.executemany("UPDATE files SET decoder = ? WHERE name = ?", rows)

    def confirm_inspected(self, days: Mapping[str, str]) -> None:
        """Notes the day of each of these files, which have no pages or tiles."""
        rows = ([day, os.fsencode(name)] for name, day in days.items())
        with self.transaction() as database:
            database.executemany("UPDATE files SET taken = ?, inspected = 1 WHERE name = ?", rows)

    def since(self, version: int, column: str, before: str = "NULL") -> str:
        """A column that this format added, or in an older one the value that stands for it."""
        return column if self.version >= version else before

    def files(self) -> dict[str, Known]:
        decoder = self.since(3, "decoder", "1")
        inspected = self.since(4, "inspected", "0")
        rows = self.rows(
            f"SELECT name, size, modified, files.segments, count(*), {decoder}, {inspected} "
            f"FROM {SEGMENT_TABLES} GROUP BY name"
        )
        return {
            os.fsdecode(name): Known(Stamp(size, modified), *others)
            for name, size, modified, *others in rows
        }

    def counts(self) -> Counts:
        page, tile = self.since(4, "page"), self.since(4, "tile_end")
        conditions = f"coalesce(start, {page}, {tile}) IS NULL", "start = 0", f"{page} = 1"
        counts = ", ".join(f"count(CASE WHEN {each} THEN 1 END)" for each in conditions)
        return Counts(*self.rows(f"SELECT {counts} FROM segments")[0])

    def state(self) -> tuple[int, int]:
        """How many vectors there are, and the last id. Any change to them changes one of these."""
        return self.rows(
            "SELECT (SELECT count(*) FROM segments), (SELECT ifnull(max(id), 0) FROM segments)"
        )[0]

    def segments(self, ids: Sequence[int]) -> tuple[dict[int, Segment], Vectors]:
        """Those of the ids that are still there, and their vectors in the same order."""
        with _explained(self.folder):
            rows = self.rows(
                f"SELECT vector, {self._segment_columns} FROM {SEGMENT_TABLES} "
                "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
                json.dumps(ids),
            )
            return _by_id(row[1:] for row in rows), self.stack([row[0] for row in rows])

    def segments_of(self, name: str) -> dict[int, Segment]:
        return self.segments_where("name = ?", os.fsencode(name))

    def segments_where(self, condition: str, *values: bytes) -> dict[int, Segment]:
        query = f"SELECT {self._segment_columns} FROM {SEGMENT_TABLES} WHERE {condition}"
        with self.transaction() as database:
            return _by_id(database.execute(query, values))

    @property
    def _segment_columns(self) -> str:
        later = self.since(4, "page, tile_start, tile_end, taken", "NULL, NULL, NULL, NULL")
        return f"id, name, size, modified, files.segments, start, end, {later}"

    def blocks(self) -> Iterator[tuple[Ids, Vectors]]:
        """Every vector, in the order of the ids."""
        query, last = "SELECT id, vector FROM segments WHERE id > ? ORDER BY id LIMIT ?", 0
        while rows := self.rows(query, last, BLOCK):
            ids, blobs = zip(*rows, strict=True)
            yield np.array(ids), self.stack(blobs)
            last = ids[-1]

    def stack(self, blobs: Sequence[bytes]) -> Vectors:
        """The inverse of `as_blob`."""
        with _explained(self.folder):
            vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), self.header.width)
            if not np.isfinite(vectors).all():
                raise ValueError("a vector is not finite")
        return vectors

    def rows(self, statement: str, *values: Any) -> list[Any]:
        """Runs one statement, and commits."""
        with self.transaction() as database:
            return database.execute(statement, values).fetchall()

    def column(self, query: str, *values: Any) -> list[Any]:
        return [value for (value,) in self.rows(query, *values)]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with _explained(self.folder), self._lock, self._connection:
            yield self._connection


def as_blob(vector: Float[np.ndarray, "width"]) -> bytes:
    return vector.astype("<f4").tobytes()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """Turns SQLite's errors, and stored values that make no sense, into messages."""
    try:
        yield
    except UserError:
        raise
    except (sqlite3.Error, ValueError, TypeError) as error:
        kind = getattr(error, "sqlite_errorname", "")
        if full_disk_sign(error):  # the writer explains this
            raise
        if kind.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")):  # as a quota also gives
            raise UserError(
                f"Cannot use {folder}: {error}. What was saved is kept. See that the disk "
                "is there and has room, and try again."
            ) from error
        if kind.startswith(("SQLITE_BUSY", "SQLITE_READONLY")):
            raise UserError(f"Cannot use {folder}: {error}. Try again.") from error
        if kind == "SQLITE_NOTADB":
            raise UserError(
                f"{folder / DATABASE} is damaged, or is no index of ours. Copy it again, "
                "or name another folder."
            ) from error
        raise UserError(
            f"The index {folder} is damaged: {error}. Copy it again, or remove it and run "
            "`vlmo index`."
        ) from error


def _delete(database: sqlite3.Connection, names: Iterable[str]) -> None:
    """The files' segments and penalties go with them. Full-text tables have no foreign keys."""
    rows = [[os.fsencode(name)] for name in names]
    database.executemany(
        "DELETE FROM words WHERE rowid IN (SELECT id FROM segments WHERE name = ?)", rows
    )
    database.executemany("DELETE FROM files WHERE name = ?", rows)


def _by_id(rows: Iterable[tuple]) -> dict[int, Segment]:
    segments = {}
    for id, name, size, modified, siblings, start, end, page, tile_start, tile_end, taken in rows:
        file = _inside(os.fsdecode(name)), Stamp(size, modified), siblings
        tile = None if tile_end is None else Tile(tile_start, tile_end)
        segments[id] = Segment(*file, start, end, page, tile, taken)
    return segments


def _inside(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"it names {name!r}, which is outside its folder")
    return name
