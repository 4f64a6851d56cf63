"""The tables and the header of `index.sqlite`. A new index is made as format 1, and upgraded."""

import json
from dataclasses import asdict, dataclass, field

FORMAT_VERSION = 4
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
# A PDF's page with a text layer has one from the start.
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
# `taken` is a day, as 2024-05-17. Until a file has been looked at for its day, its pages and its
# tiles, `inspected` is 0, and `taken` is the day of its last change. The index lets filters and
# counts pass over the vectors.
FORMAT_3_TO_4 = """
    BEGIN;
    ALTER TABLE files ADD COLUMN taken TEXT;
    ALTER TABLE files ADD COLUMN inspected INTEGER NOT NULL DEFAULT 0;
    UPDATE files SET taken = date(modified / 1000000000, 'unixepoch', 'localtime');
    ALTER TABLE segments ADD COLUMN page INTEGER;
    ALTER TABLE segments ADD COLUMN tile_start REAL;
    ALTER TABLE segments ADD COLUMN tile_end REAL;
    DROP INDEX segments_by_name;
    CREATE INDEX segments_by_name ON segments (name, start, page, tile_end);
    PRAGMA user_version = 4;
    COMMIT;
"""
UPGRADES = FORMAT_1_TO_2, FORMAT_2_TO_3, FORMAT_3_TO_4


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

    @classmethod
    def from_json(cls, text: str) -> "Header":
        fields = json.loads(text)
        header = cls(**fields)
        for name, value in fields.items():
            if not isinstance(value, cls.__annotations__[name]):
                raise ValueError(f"its {name} is {value!r}")
        return header

    def to_json(self) -> str:
        return json.dumps(asdict(self))
