"""Tables that a program holds: lists of dicts, DataFrames and Hugging Face datasets.

None of their libraries is imported, since we depend on none. Each is known by its methods.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from vlmo_jax.data.messages import progress
from vlmo_jax.data.tables.arrow import BATCH_ROWS, Embedded, arrow_rows, embedded
from vlmo_jax.data.tables.headers import Columns, Rows, picture_headers, tidy, wanted_headers
from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import is_video
from vlmo_jax.parallel import read_ahead

NO_TEXT = {"bytes": b"\0"}  # a picture in a column of text, which is refused as Parquet's is


class HeldTable:
    """Rows that can be read again and again, though they may come from a generator."""

    def __init__(self, name: str, split: str, table: Any, is_one_split: bool = False) -> None:
        """With `is_one_split`, no row can name another."""
        self.name, self.split, self._table, self._is_one_split = name, split, table, is_one_split
        self._rows: list[dict[str, Any]] | None = None

    def rows(self, columns: Columns) -> Rows:
        """Numbered from 0, as Python does. Every call has to ask for the same columns."""
        if not self._is_one_split:
            return self._all_rows(columns)
        of_splits = set(map(tidy, columns.get("split", ())))
        return (
            (number, {header: row[header] for header in row if tidy(header) not in of_splits})
            for number, row in self._all_rows(columns)
        )

    def _all_rows(self, columns: Columns) -> Rows:
        if _is_hugging_face(self._table) and isinstance(self._table, Sized):
            return _undecoded(self._table, columns)  # it lies on a disk, and may be huge
        if self._rows is None:
            rows = _encoded(self.name, _as_dicts(self._table, columns), columns)
            self._rows = list(progress(rows, f"Encoding {self.name}", "rows"))
        return enumerate(self._rows)


def tables_in_memory(rows: Any, split: str) -> list[HeldTable]:
    """`split` is that of rows that name none. A dict holds a table for each split, or columns."""
    if not isinstance(rows, Mapping):
        return [HeldTable("rows", split, rows)]
    if rows and all(map(_is_table, rows.values())):
        return [HeldTable(str(key), str(key), rows[key], len(rows) > 1) for key in rows]
    lists = all(isinstance(x, Sized) and not isinstance(x, str | bytes) for x in rows.values())
    if not lists or len(set(map(len, rows.values()))) > 1:
        raise UserError(
            "A dict has to hold rows for each split, or columns of one length. Put a single row "
            "in a list."
        )
    by_row = [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    return [HeldTable("rows", split, by_row)]


def _is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value or (isinstance(value[0], Mapping) and "bytes" not in value[0])
    return hasattr(value, "column_names") or hasattr(value, "columns")


def _is_hugging_face(table: Any) -> bool:
    """One with a transform of the user's counts as plain rows, or the transform would be lost."""
    return hasattr(table, "with_format") and getattr(table, "format", {}).get("type") != "custom"


def _undecoded(dataset: Any, columns: Columns) -> Rows:
    """Its pictures keep the bytes that they are stored in."""
    features = dataset.features  # a stream may not know them
    batches = dataset.with_format("arrow").iter(BATCH_ROWS)
    return enumerate(arrow_rows(batches, columns, features and features.arrow_schema.metadata))


def _as_dicts(table: Any, columns: Columns) -> Iterable[Any]:
    if _is_hugging_face(table):
        return (row for _, row in _undecoded(table, columns))
    if hasattr(table, "to_batches"):  # PyArrow
        return arrow_rows(table.to_batches(BATCH_ROWS), columns, table.schema.metadata)
    if hasattr(table, "iter_rows"):  # Polars
        return table.iter_rows(named=True)
    if hasattr(table, "itertuples"):  # pandas, which has several values for an empty cell
        if len(twice := table.columns[table.columns.duplicated()]):
            raise UserError(f"There are two columns named {twice[0]!r}. Rename or remove one.")
        return table.astype(object).where(table.notna(), None).to_dict("records")
    has_rows = isinstance(table, Iterable) or hasattr(table, "__getitem__")  # as PyTorch's have
    if not has_rows or isinstance(table, bytes):
        raise UserError(
            "The rows have to be a list of dicts, a DataFrame, a Hugging Face dataset or a path, "
            f"not {type(table).__name__}."
        )
    return table


def _encoded(table: str, rows: Iterable[Any], columns: Columns) -> Iterator[dict[str, Any]]:
    """The rows as a file would give them. It holds the decoded pictures of one batch at most."""
    wanted, pictures = wanted_headers(columns), picture_headers(columns)
    numbered = ((f"{table}, row {number}", row) for number, row in enumerate(rows))
    at_once = BATCH_ROWS if isinstance(rows, list) else 1  # a generator may refill one buffer
    while batch := [(place, _dict(place, row)) for place, row in islice(numbered, at_once)]:
        # Rows may share one image, which two threads must not load at once.
        distinct = {
            id(cell): (place, cell)
            for place, row in batch
            for header, cell in row.items()
            if tidy(header) in pictures
        }
        stored = dict(zip(distinct, read_ahead(_picture_cell, distinct.values()), strict=True))
        for _, row in batch:
            cells = {header: _plain(cell) for header, cell in _under(wanted - pictures, row)}
            files = {header: stored[id(cell)] for header, cell in _under(pictures, row)}
            yield dict.fromkeys(row) | cells | files


def _dict(place: str, row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise UserError(
            f"{place} is a {type(row).__name__}. Give a dict for each row, as in "
            '{"image": picture, "caption": "a dog"}.'
        )
    return {str(header): cell for header, cell in row.items()}


def _under(headers: Collection[str], row: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(header, cell) for header, cell in row.items() if tidy(header) in headers]


def _plain(cell: Any) -> Any:
    """In the types that JSON has."""
    if hasattr(cell, "tolist"):  # an array, or one of its numbers
        return cell.tolist()
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    return NO_TEXT if isinstance(cell, Image.Image) else cell


def _picture_cell(placed: tuple[str, Any]) -> Any:
    """A file's name, or the picture's bytes."""
    place, cell = placed
    if isinstance(cell, bytes | bytearray | memoryview | dict):
        return embedded(cell if isinstance(cell, dict) else bytes(cell))
    if cell is None or isinstance(cell, Embedded | str | int | float | np.number):
        return cell
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    try:
        return _unchanged_file(cell) or Embedded(_as_png(open_picture(cell)))
    except UserError as error:
        raise UserError(f"{place}: {error}") from error


def _unchanged_file(image: Any) -> Embedded | None:
    """The file that a Pillow image was opened from, if it still shows that.

    A photo's file is several times smaller than its pixels as PNG, and needs no encoding.
    """
    file = os.fsdecode(getattr(image, "filename", ""))
    with suppress(UserError):
        is_one_picture = os.path.isfile(file) and not is_video(file) and not image.tell()
        # Only an image that has been loaded can have been changed. Loading empties `tile`.
        if is_one_picture and (image.tile or _alike(open_picture(image), open_picture(file))):
            # The name becomes an id, which a report shows, so it must not tell of this machine.
            return Embedded(Path(file).read_bytes(), "" if os.path.isabs(file) else file)
    return None


def _alike(first: Image.Image, second: Image.Image) -> bool:
    return first.size == second.size and first.tobytes() == second.tobytes()


def _as_png(image: Image.Image) -> bytes:
    """Six times as quick as Pillow's default, for a file that is a sixth larger."""
    options = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.SUB}
    return bytes(imagecodecs.png_encode(np.asarray(image), level=1, **options))
