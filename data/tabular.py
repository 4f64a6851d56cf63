"""The rows of a CSV, TSV, JSON Lines or Parquet file, as people really save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import VIDEO_SUFFIXES

from .example import MAX_LINE, all_lines, read_json_lines, reading

PATTERNS = ("*.csv", "*.tsv", "*.jsonl", "*.parquet")
KEPT = "kept:"  # starts our name for a column of --columns
SEPARATORS = ",\t;|"
HEADER_WITHIN = 20  # lines
LONGEST_HEADER = 1_000_000  # characters; tidying all of a huge cell would take long

Columns = Mapping[str, Sequence[str]]  # our name to the headers that may stand for it
Rows = Iterator[tuple[int, Mapping[str, Any]]]


def read_rows(path: Path, required: Columns, optional: Columns) -> Iterator[tuple[str, dict]]:
    """Each row's place and its values under our names. Text is never read as a number."""
    suffix = path.suffix.lower()
    with reading(path, "a table"):
        if suffix == ".parquet":
            rows = _parquet(path)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            rows = read_json_lines(path)
        else:
            rows = _separated(path, required, optional)
        for number, row in rows:
            row = {_tidy(header): value for header, value in row.items()}
            if absent := _absent(row, required):
                raise _no_column(f"{path}, row {number}", absent[0], required, list(row))
            values = {
                name: next((row[_tidy(h)] for h in headers if _tidy(h) in row), None)
                for name, headers in {**required, **optional}.items()
            }
            yield f"{path.name}, row {number}", values | {"headers": list(row)}


def _tidy(header: str) -> str:
    return re.sub(r"[\s_]+", "_", header.strip().lower())


def _absent(headers: Sequence[str] | Mapping[str, Any], required: Columns) -> list[str]:
    return [name for name, names in required.items() if not any(_tidy(n) in headers for n in names)]


def _no_column(place: str, name: str, required: Columns, found: Sequence[str]) -> UserError:
    if name.startswith(KEPT):
        return UserError(f"{place} has no column {required[name][0]!r} for --columns: {found}.")
    flag = f", or for a table of your own name it with --{name}_column"
    return UserError(
        f"{place} has no column {required[name][0]!r}; it has {list(found)}. "
        f"Rename the right one{'' if name == 'folder' else flag}."
    )


def _parquet(path: Path) -> Rows:
    import pyarrow.parquet

    batches = pyarrow.parquet.ParquetFile(path).iter_batches()
    return enumerate((row for batch in batches for row in batch.to_pylist()), start=1)


def _separated(path: Path, required: Columns, optional: Columns) -> Rows:
    lines = list(all_lines(path))
    csv.field_size_limit(MAX_LINE)
    start, separator, header = _find_header(path, lines, required)
    read = [name for names in (*required.values(), *optional.values()) for name in names]
    if twice := [name for name in read if header.count(_tidy(name)) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]!r}. Rename or remove one.")
    for number, cells in _cells(path, lines, start, separator):
        cells = [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, row {number} has {len(cells)} cells under {len(header)} headers. "
                f"Put quotes around text that holds {separator!r}."
            )
        if any(cells) and [_tidy(cell[:LONGEST_HEADER]) for cell in cells] != header:
            yield number, dict(zip(header, cells + [""] * len(header), strict=False))


def _find_header(path: Path, lines: list[str], required: Columns) -> tuple[int, str, list[str]]:
    """The header is the first line that some separator cuts into the required columns."""
    first = [line[:LONGEST_HEADER] for line in lines[:HEADER_WITHIN]]
    candidates = [
        (number, separator, [_tidy(cell) for cell in next(_reader([line], separator), [])])
        for number, line in enumerate(first or [""], start=1)
        for separator in SEPARATORS
    ]
    best = min(candidates, key=lambda each: (len(_absent(each[2], required)), len(each[2]) < 2))
    header = best[2]
    if absent := _absent(header, required):
        raise _no_column(str(path), absent[0], required, header)
    return best


def _reader(lines: list[str], separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _cells(path: Path, lines: list[str], start: int, separator: str) -> list[tuple[int, list[str]]]:
    reader = _reader(lines[start:], separator, strict=True)
    rows, number = [], start + 1
    suffixes = "|".join(map(re.escape, SUFFIXES + VIDEO_SUFFIXES))
    between = re.escape(separator)
    picture = rf"\n.*({suffixes})\s*{between}|{between}[^{between}\n]*({suffixes})\s*\n"
    another_row = re.compile(r"(?s:\n.*\t|\t.*\n)" if separator == "\t" else picture, re.IGNORECASE)
    try:
        for cells in reader:
            if any(another_row.search(cell) for cell in cells):
                raise csv.Error("a quote swallowed other rows")
            rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        if separator != "\t":
            raise UserError(f"{path}, row {number}: {error}. Check its quotes.") from error
        # Most programs write tab-separated text with no quoting, where a quote is only a character.
        return list(enumerate(_reader(lines[start:], "\t", quoting=csv.QUOTE_NONE), start + 1))
    return rows
