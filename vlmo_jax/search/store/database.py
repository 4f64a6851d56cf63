"""What an index keeps on disk: one SQLite file, so that each batch is saved whole or not at all."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.media.revisions import DECODER
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.storage.full_disk import full_disk_sign
from vlmo_jax.storage.paths import replacing

FORMAT_VERSION = 3
DATABASE = "index.sqlite"
OWNER_ONLY = 0o600  # the vectors and the words tell what is in private photos
BLOCK = 16_384  # vectors read at a time
# Names are blobs, because a file's name need not be UTF-8. An id is never used twice.
FORMAT_1 = """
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
"""
# A row of `words` has its segment's id. It is there, even if empty, once OCR has read the segment.
# `bank` has the captions of a query bank, and `penalties` what they take from each segment's score.
FORMAT_1_TO_2 = """
    BEGIN;
    CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2');
    CREATE VIRTUAL TABLE vocabulary USING fts5vocab (words, row);
    CREATE TABLE bank (vector BLOB NOT NULL);
    CREATE TABLE penalties (
        id INTEGER PRIMARY KEY REFERENCES segments ON DELETE CASCADE, penalty REAL NOT NULL
    );
    PRAGMA user_version = 2;
    COMMIT;
"""
# `decoder` is the revision of the decoding whose pixels a file's vectors and words stand for.
FORMAT_2_TO_3 = """
    BEGIN;
    ALTER TABLE files ADD COLUMN decoder INTEGER NOT NULL DEFAULT 1;
    PRAGMA user_version = 3;
    COMMIT;
"""
UPGRADES = FORMAT_1_TO_2, FORMAT_2_TO_3
SEGMENT_COLUMNS = "id, name, size, modified, files.segments, start, end"
SEGMENT_TABLES = "segments JOIN files USING (name)"

Vectors = Float[np.ndarray, "segments width"]
Ids = Int[np.ndarray, "segments"]


@dataclass(frozen=True)
class Header:
    """How an index was made. Older formats lack fields that have defaults."""

    folder: str
    checkpoint: str
    fingerprint: str  # of the model, wherever it lies
    width: int
    frames: int  # that the model reads of a segment
    segment_seconds: int
    ocr: bool = False
    query_bank: str = ""  # the dataset that it came from
    exclude: list = field(default_factory=list)  # glob patterns
    mounts: list = field(default_factory=list)  # names of the subfolders that are other drives
    bank_fingerprint: str = ""  # of the model that embedded the query bank
    unfinished: int = 0  # until a run of `vlmo index` is through, the files in its folder

    @property
    def has_checksum(self) -> bool:
        """Whether `fingerprint` is the 32-bit checksum of formats 1 and 2."""
        return len(self.fingerprint) == 8


class Known(NamedTuple):
    """What the index holds of one file."""

    stamp: Stamp
    segments: int
    saved: int  # fewer than `segments` where a run stopped inside a video
    decoder: int


class Store:
    """An open `index.sqlite`, which threads may share. Only `upgrade` changes its format."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._lock = folder, threading.RLock()
        if not (folder / DATABASE).is_file():
            raise UserError(f"{folder} is no index. Make one with `vlmo index FOLDER --out=INDEX`.")
        self._opened = (folder / DATABASE).stat()
        self._connection = sqlite3.connect(folder / DATABASE, 60, check_same_thread=False)
        with self._transaction() as database:
            database.executescript("PRAGMA foreign_keys = ON; PRAGMA trusted_schema = OFF;")
            self._version = database.execute("PRAGMA user_version").fetchone()[0]
            if self._version > FORMAT_VERSION:
                raise UserError(f"{folder} was written by a newer vlmo-jax. Upgrade to read it.")
            if not self._version:
                raise UserError(f"{folder / DATABASE} is no index of ours. Name another folder.")
        self.read_header()

    @classmethod
    def create(cls, folder: Path, header: Header) -> "Store":
        with _explained(folder), replacing(folder / DATABASE) as draft:
            draft.touch(OWNER_ONLY)  # SQLite gives its journal the same mode
            with closing(sqlite3.connect(draft)) as database:
                database.executescript(FORMAT_1 + "".join(UPGRADES))
                database.execute("INSERT INTO header VALUES (?)", [json.dumps(asdict(header))])
                database.commit()
        return cls(folder)

    def upgrade(self) -> None:
        """Brings an older format up to today's, a format in each transaction."""
        if self._version == FORMAT_VERSION:
            return
        with suppress(PermissionError):  # it is another account's, or the disk has no modes
            (self.folder / DATABASE).chmod(OWNER_ONLY)
        with self._transaction() as database:
            database.executescript("".join(UPGRADES[self._version - 1 :]))
        self._version = FORMAT_VERSION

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
        with self._transaction() as database:
            return database.execute("PRAGMA data_version").fetchone()[0]

    def read_header(self) -> None:
        with self._transaction() as database:
            fields = json.loads(database.execute("SELECT json FROM header").fetchone()[0])
            header = Header(**fields)
            for name, value in fields.items():
                if not isinstance(value, Header.__annotations__[name]):
                    raise ValueError(f"its {name} is {value!r}")
        self.header = header

    def set_header(self, header: Header) -> None:
        with self._transaction() as database:
            database.execute("UPDATE header SET json = ?", [json.dumps(asdict(header))])
        self.header = header

    def add(self, segments: Sequence[Segment], vectors: Vectors) -> None:
        """A file's first segment takes the place of all that was stored of the file."""
        with self._transaction() as database:
            _delete(database, (each.name for each in segments if not each.start))
            for segment, vector in zip(segments, vectors, strict=True):
                name = os.fsencode(segment.name)
                file = name, *segment.stamp, segment.siblings, DECODER
                database.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?)", file)
                row = name, segment.start, segment.end, vector.astype("<f4").tobytes()
                database.execute("INSERT INTO segments VALUES (NULL, ?, ?, ?, ?)", row)

    def forget(self, names: Iterable[str]) -> None:
        with self._transaction() as database:
            _delete(database, names)

    def confirm_decoder(self, names: Iterable[str]) -> None:
        """Notes that today's decoding gives these files the pixels that were embedded."""
        rows = ([DECODER, os.fsencode(name)] for name in names)
        with self._transaction() as database:
            database.executemany("UPDATE files SET decoder = ? WHERE name = ?", rows)

    def files(self) -> dict[str, Known]:
        decoder = "decoder" if self._version >= 3 else "1"
        with self._transaction() as database:
            rows = database.execute(
                f"SELECT name, size, modified, files.segments, count(*), {decoder} "
                "FROM files JOIN segments USING (name) GROUP BY name"
            )
            return {
                os.fsdecode(name): Known(Stamp(size, modified), *others)
                for name, size, modified, *others in rows
            }

    def counts(self) -> tuple[int, int]:
        """How many pictures there are, and how many videos."""
        with self._transaction() as database:
            return database.execute(
                "SELECT count(*) - count(start), count(CASE WHEN start = 0 THEN 1 END) "
                "FROM segments"
            ).fetchone()

    def state(self) -> tuple[int, int]:
        """How many vectors there are, and the last id. Any change to them changes one of these."""
        with self._transaction() as database:
            count = database.execute("SELECT count(*) FROM segments").fetchone()[0]
            return count, database.execute("SELECT max(id) FROM segments").fetchone()[0] or 0

    def segments(self, ids: Sequence[int]) -> tuple[dict[int, Segment], Vectors]:
        """Those of the ids that are still there, and their vectors in the same order."""
        with self._transaction() as database:
            rows = database.execute(
                f"SELECT vector, {SEGMENT_COLUMNS} FROM {SEGMENT_TABLES} "
                "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
                [json.dumps(ids)],
            ).fetchall()
            return _by_id(row[1:] for row in rows), self._stack([row[0] for row in rows])

    def segments_of(self, name: str) -> dict[int, Segment]:
        return self._select("name = ?", os.fsencode(name))

    def namesakes(self, stem: str) -> dict[int, Segment]:
        """The segments of the files called `stem`, a dot, and anything."""
        first, beyond = os.fsencode(f"{stem}."), os.fsencode(f"{stem}/")  # "/" follows "." in ASCII
        return self._select("name >= ? AND name < ?", first, beyond)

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

    def without_words(self) -> dict[int, Segment]:
        """The segments that OCR has not read yet."""
        return self._select("id NOT IN (SELECT rowid FROM words)")

    def add_words(self, id: int, text: str) -> None:
        with self._transaction() as database:
            database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [id, text])

    def with_phrase(self, phrase: str) -> list[int]:
        """The segments in which these words stand in a row, whatever their case and accents."""
        quoted = '"' + phrase.replace('"', " ") + '"'  # so that nothing in it is an operator
        with self._transaction() as database:
            rows = database.execute("SELECT rowid FROM words WHERE words MATCH ?", [quoted])
            return [id for (id,) in rows]

    def stored_words(self, words: Iterable[str]) -> list[str]:
        """Those of the lower-case words that some segment has."""
        with self._transaction() as database:
            rows = database.execute(
                "SELECT term FROM json_each(?) CROSS JOIN vocabulary ON term = value",
                [json.dumps(sorted(words))],
            )
            return [term for (term,) in rows]

    def set_bank(self, dataset: str, vectors: Sequence[np.ndarray]) -> None:
        """Replaces the query bank, and drops the penalties that came from the last one."""
        with self._transaction() as database:
            database.execute("DELETE FROM penalties")
            database.execute("DELETE FROM bank")
            rows = ([vector.astype("<f4").tobytes()] for vector in vectors)
            database.executemany("INSERT INTO bank VALUES (?)", rows)
            model = self.header.fingerprint
            header = replace(self.header, query_bank=dataset, bank_fingerprint=model)
            self.set_header(header)  # which commits it all

    def bank(self) -> Vectors:
        with self._transaction() as database:
            return self._stack([blob for (blob,) in database.execute("SELECT vector FROM bank")])

    def without_penalty(self) -> list[int]:
        query = "SELECT id FROM segments WHERE id NOT IN (SELECT id FROM penalties)"
        with self._transaction() as database:
            return [id for (id,) in database.execute(query)]

    def add_penalties(self, penalties: dict[int, float]) -> None:
        with self._transaction() as database:
            database.executemany("INSERT INTO penalties VALUES (?, ?)", penalties.items())

    def penalties(self) -> dict[int, float]:
        with self._transaction() as database:
            return dict(database.execute("SELECT id, penalty FROM penalties"))

    def _select(self, condition: str, *values: bytes) -> dict[int, Segment]:
        query = f"SELECT {SEGMENT_COLUMNS} FROM {SEGMENT_TABLES} WHERE {condition}"
        with self._transaction() as database:
            return _by_id(database.execute(query, values))

    def _stack(self, blobs: Sequence[bytes]) -> Vectors:
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), self.header.width)
        if not np.isfinite(vectors).all():
            raise ValueError("a vector is not finite")
        return vectors

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _explained(self.folder), self._lock, self._connection:
            yield self._connection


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
    return {
        id: Segment(_inside(os.fsdecode(name)), Stamp(size, modified), siblings, start, end)
        for id, name, size, modified, siblings, start, end in rows
    }


def _inside(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"it names {name!r}, which is outside its folder")
    return name
