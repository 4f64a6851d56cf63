"""The rows of a table in any format, streamed, under our names for its columns."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from vlmo_jax.data.messages import quoted
from vlmo_jax.data.tables.arrow import read_arrow
from vlmo_jax.data.tables.headers import MORE_CAPTIONS, Columns, Rows, absent, no_column, tidy
from vlmo_jax.data.tables.separated import read_separated
from vlmo_jax.data.text_files import read_json, read_json_lines, reading
from vlmo_jax.errors import UserError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ARROW_SUFFIXES = (".parquet", ".arrow")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
NO_TABLES = {  # by the first bytes of a file
    b"PK\3\4": "a workbook or a zip archive. Save its sheet as CSV (UTF-8), or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save its sheet as CSV (UTF-8)",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
    b"version https://git-lfs": "a Git LFS pointer, and not the table. Run `git lfs pull`",
}


def read_rows(
    path: Path,
    required: Columns,
    optional: Columns,
    is_file: Callable[[str], bool] = lambda name: False,
) -> Iterator[tuple[str, dict]]:
    """Each row's place and its values under our names. Text is never read as a number.

    `is_file` knows the names of the media, by which rows that a quote has swallowed are found.
    """
    with reading(path, "a table"):
        _refuse_other_files(path)
        if path.suffix.lower() in ARROW_SUFFIXES:
            rows = read_arrow(path, {**required, **optional})
        elif path.suffix.lower() in JSON_SUFFIXES:
            rows = _json(path)
        else:
            rows = read_separated(path, required, optional, is_file)
        yield from under_our_names(rows, path, required, optional)


def under_our_names(
    rows: Rows, path: Path, required: Columns, optional: Columns
) -> Iterator[tuple[str, dict]]:
    columns, table = {**required, **optional}, path.name

    @lru_cache(maxsize=16)  # each row of JSON has headers of its own
    def chosen(headers: tuple[str, ...]) -> tuple[list[str], dict[str, str | None], list[str]]:
        spelled = {tidy(header): header for header in headers}
        taken = {
            name: next((spelled[tidy(each)] for each in names if tidy(each) in spelled), None)
            for name, names in columns.items()
        }
        more = [spelled[name] for name in columns.get(MORE_CAPTIONS, ()) if name in spelled]
        return list(spelled), taken, [header for header in more if header != taken["caption"]]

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
