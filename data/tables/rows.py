"""The rows of a table in any format, streamed, under our names for its columns."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.data.messages import quoted
from vlmo_jax.data.tables.headers import MORE_CAPTIONS, Columns, absent, no_column, tidy
from vlmo_jax.data.tables.separated import read_separated
from vlmo_jax.data.text_files import read_json, read_json_lines, reading
from vlmo_jax.errors import UserError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ARROW_SUFFIXES = (".parquet", ".arrow")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
ARROW_FILE = b"ARROW1"  # starts Arrow's file format, and not its stream format
BATCH_ROWS = 64  # of Parquet, whose rows may each hold a picture
NO_TABLES = {  # by the first bytes of a file
    b"PK\3\4": "a workbook or a zip archive. Save its sheet as CSV (UTF-8), or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save its sheet as CSV (UTF-8)",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
    b"version https://git-lfs": "a Git LFS pointer, and not the table. Run `git lfs pull`",
}

Rows = Iterator[tuple[int, Mapping[str, Any]]]


class Embedded(NamedTuple):
    """A picture or a video whose bytes are in a table's cell."""

    content: bytes
    name: str = ""


def read_rows(
    path: Path,
    required: Columns,
    optional: Columns,
    is_file: Callable[[str], bool] = lambda name: False,
) -> Iterator[tuple[str, dict]]:
    """Each row's place and its values under our names. Text is never read as a number.

    `is_file` knows the names of the media, by which rows that a quote has swallowed are found.
    """
    suffix, columns, table = path.suffix.lower(), {**required, **optional}, path.name

    @lru_cache(maxsize=16)  # each row of JSON has headers of its own
    def chosen(headers: tuple[str, ...]) -> tuple[list[str], dict[str, str | None], list[str]]:
        spelled = {tidy(header): header for header in headers}
        taken = {
            name: next((spelled[tidy(each)] for each in names if tidy(each) in spelled), None)
            for name, names in columns.items()
        }
        more = [spelled[name] for name in columns.get(MORE_CAPTIONS, ()) if name in spelled]
        return list(spelled), taken, [header for header in more if header != taken["caption"]]

    with reading(path, "a table"):
        _refuse_other_files(path)
        if suffix in ARROW_SUFFIXES:
            rows = _arrow(path, columns)
        elif suffix in JSON_SUFFIXES:
            rows = _json(path)
        else:
            rows = read_separated(path, required, optional, is_file)
        for number, row in rows:
            headers, taken, more = chosen(tuple(row))
            if any(taken[name] is None for name in required):
                lacking = absent(headers, required)[0]
                raise no_column(f"{path}, row {number}", lacking, required, headers)
            values = {name: None if key is None else row[key] for name, key in taken.items()}
            if MORE_CAPTIONS in values:
                values[MORE_CAPTIONS] = [row[header] for header in more]
            yield f"{table}, row {number}", values | {"headers": headers}


def _refuse_other_files(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(32)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UserError(f"{path} is a workbook. Save its sheet as CSV (UTF-8).")
    for signature, advice in NO_TABLES.items():
        if start.startswith(signature):
            raise UserError(f"{path} is {advice}.")


def _json(path: Path) -> Rows:
    """One object on each line, or a list of objects."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        is_list = re.match(r"\s*\[\s*[{\]]", file.read(4096))
    if not is_list:
        yield from read_json_lines(path)
        return
    for number, row in enumerate(read_json(path), start=1):
        if not isinstance(row, dict):
            raise UserError(f"{path}, row {number} is {quoted(row)}, and not a JSON object.")
        yield number, row


def _arrow(path: Path, columns: Columns) -> Rows:
    """Parquet, or the Arrow files of Hugging Face's `save_to_disk`."""
    import pyarrow.ipc
    import pyarrow.parquet

    wanted = {tidy(header) for headers in columns.values() for header in headers}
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
        files = {tidy(header) for header in columns["file"]}
        holds_bytes = [
            f.name
            for f in schema
            if tidy(f.name) in files and re.search("binary|bytes", str(f.type))
        ]
        classes, blank = _class_names(schema.metadata), dict.fromkeys(schema.names)
        for number, row in enumerate((row for each in batches for row in each.to_pylist()), 1):
            for name in holds_bytes:
                row[name] = _embedded(row[name])
            for name in classes.keys() & row.keys():
                cell, names = row[name], classes[name]
                row[name] = (
                    list(map(names.get, cell)) if isinstance(cell, list) else names.get(cell)
                )
            yield number, blank | row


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


def _embedded(cell: Any) -> Any:
    """Hugging Face writes {"bytes", "path"}, and img2dataset bytes. Bytes may also be a path."""
    if isinstance(cell, dict) and "bytes" in cell:
        content, name = cell["bytes"], cell.get("path") or ""
        return name if content is None and name else Embedded(content or b"", name)
    if cell is None or (
        isinstance(cell, bytes) and not re.fullmatch(rb"[^\0-\x1f<]{1,4096}", cell)
    ):
        return Embedded(cell or b"")
    return cell
