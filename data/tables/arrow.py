"""Parquet and Arrow, whose cells may hold pictures."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.data.tables.headers import Columns, Rows, picture_headers, tidy, wanted_headers

ARROW_FILE = b"ARROW1"  # starts Arrow's file format, and not its stream format
BATCH_ROWS = 64  # each may hold a picture


class Embedded(NamedTuple):
    """A picture or a video whose bytes are in a table's cell."""

    content: bytes
    name: str = ""


def read_arrow(path: Path, columns: Columns) -> Rows:
    """Parquet, or the Arrow files of Hugging Face's `save_to_disk`."""
    import pyarrow.ipc
    import pyarrow.parquet

    wanted = wanted_headers(columns)
    with pyarrow.OSFile(str(path)) as file:
        if path.suffix.lower() == ".parquet":
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            schema = parquet.schema_arrow
            read = [name for name in schema.names if tidy(name) in wanted] or schema.names[:1]
            batches = parquet.iter_batches(BATCH_ROWS, columns=read, use_threads=False)
        elif file.read_at(len(ARROW_FILE), 0) == ARROW_FILE:
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            schema = reader.schema
        else:
            file.seek(0)
            batches = pyarrow.ipc.open_stream(file)
            schema = batches.schema
        blank = dict.fromkeys(schema.names)
        for number, row in enumerate(arrow_rows(batches, columns, schema.metadata), start=1):
            yield number, blank | row


def arrow_rows(
    batches: Iterable[Any], columns: Columns, metadata: Mapping[bytes, bytes] | None
) -> Iterator[dict[str, Any]]:
    """The rows of Arrow tables, with their pictures embedded and their classes named."""
    pictures, classes = picture_headers(columns), _class_names(metadata)
    for batch in batches:
        holds_bytes = [
            f.name
            for f in batch.schema
            if tidy(f.name) in pictures and re.search("binary|bytes", str(f.type))
        ]
        for row in batch.to_pylist():
            for name in holds_bytes:
                row[name] = embedded(row[name])
            for name in classes.keys() & row.keys():
                cell, names = row[name], classes[name]
                row[name] = (
                    list(map(names.get, cell)) if isinstance(cell, list) else names.get(cell)
                )
            yield row


def _class_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, dict[int, str]]:
    """Hugging Face stores a class as a number, and the names of the classes in the schema."""
    with suppress(LookupError, TypeError, AttributeError):
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        # A list of classes is [feature], or has it under "feature".
        single = {
            name: f[0] if isinstance(f, list) else f.get("feature", f)
            for name, f in features.items()
        }
        return {
            column: {number: name.replace("_", " ") for number, name in enumerate(each["names"])}
            for column, each in single.items()
            if isinstance(each, dict) and each.get("_type") == "ClassLabel"
        }
    return {}


def embedded(cell: Any) -> Any:
    """Hugging Face writes {"bytes", "path"}, and img2dataset bytes. Bytes may also be a path."""
    if isinstance(cell, dict) and "bytes" in cell:
        content, name = cell["bytes"], cell.get("path") or ""
        return name if content is None and name else Embedded(content or b"", name)
    if cell is None or (
        isinstance(cell, bytes) and not re.fullmatch(rb"[^\0-\x1f<]{1,4096}", cell)
    ):
        return Embedded(cell or b"")
    return cell
