"""A chunk's rows in a Parquet file of their own, with notes on what went wrong in the chunk."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vlmo_jax.embedding.tables import Notes, Skipped
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import replacing

METADATA = b"vlmo_jax"  # the key of our JSON in a Parquet file's metadata


def is_ours(file: Path) -> bool:
    try:
        return METADATA in (pq.read_schema(file).metadata or {})
    except (OSError, pa.ArrowException):
        return False


def write_part(part: Path, table: pa.Table, notes: Notes) -> None:
    table = table.replace_schema_metadata({METADATA: json.dumps(notes)})
    with replacing(part) as scratch:
        pq.write_table(table, scratch, write_page_checksum=True)


def read_notes(part: Path) -> Notes:
    with _undamaged(part):
        notes = Notes(*json.loads(pq.read_schema(part).metadata[METADATA]))
    return notes._replace(skipped=[Skipped(*each) for each in notes.skipped])


def read_rows(part: Path) -> pa.Table:
    with _undamaged(part):
        return pq.ParquetFile(part, page_checksum_verification=True).read()


@contextmanager
def _undamaged(part: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        part.unlink(missing_ok=True)
        raise UserError(
            f"{part} was lost or damaged. The same command embeds that part again."
        ) from error
