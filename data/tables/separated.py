"""The rows of a CSV or TSV file, as people really save them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vlmo_jax.data.locating import MEDIA_SUFFIXES
from vlmo_jax.data.tables.headers import DOWNLOAD_FIRST, URL, Columns, absent, no_column, tidy
from vlmo_jax.data.text_files import MAX_LINE, all_lines
from vlmo_jax.errors import UserError

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20  # lines
LONGEST_HEADER = 1_000_000  # characters; tidying all of a huge cell would take long
MOST_PIECES = 200  # of a row or a cell, among which a file's name is looked for
CAPTION_NUMBER = re.compile(r"#\d+$")  # Flickr8k and Flickr30K write 1.jpg#0

Cells = Iterator[tuple[int, list[str]]]  # with the number of the line on which they start


def read_separated(
    path: Path, required: Columns, optional: Columns, is_file: Callable[[str], bool]
) -> Iterator[tuple[int, dict[str, str]]]:
    csv.field_size_limit(MAX_LINE)
    start, separator, header = _find_header(path, required, is_file)
    known = [*required.values(), *optional.values()]
    read = [next((tidy(name) for name in names if tidy(name) in header), "") for names in known]
    if twice := [name for name in read if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]!r}. Rename or remove one.")
    for number, cells in _cells(path, start, separator, is_file):
        cells = [cell.strip() for cell in cells]
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, row {number} has {len(cells)} cells under {len(header)} headers. "
                f"Put quotes around text that holds {separator!r}."
            )
        cells += [""] * (len(header) - len(cells))
        pairs = list(zip(header, cells, strict=False))
        # Tables that were joined repeat their header.
        if not any(cells) or all(tidy(cell[:LONGEST_HEADER]) == name for name, cell in pairs):
            continue
        row = dict(pairs)
        if not start:
            row["file"] = CAPTION_NUMBER.sub("", row["file"])
        yield number, row


def _find_header(
    path: Path, required: Columns, is_file: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    """The header's line, the separator and the headers. The line is 0 if there is no header.

    The header is the first line that some separator cuts into the required columns.
    """
    first = [line[:LONGEST_HEADER] for line in islice(all_lines(path), HEADER_WITHIN)]
    if first and "\0" in first[0]:  # as in UTF-16, and in any binary file
        raise UserError(f"{path} is not UTF-8 text. Save the file as UTF-8.")
    candidates = [
        (number, separator, [tidy(cell) for cell in next(_reader([line], separator), [])])
        for number, line in enumerate(first or [""], start=1)
        for separator in SEPARATORS
    ]
    number, separator, header = min(
        candidates, key=lambda each: (len(absent(each[2], required)), len(each[2]) < 2)
    )
    if not (lacking := absent(header, required)):
        return number, separator, header
    line = first[number - 1] if first else ""
    as_data: dict[str, list[str]] = {mark: next(_reader([line], mark), []) for mark in SEPARATORS}
    if any(URL.match(cell) for cells in as_data.values() for cell in cells):
        raise UserError(f"{path} has no header, and its rows hold URLs. {DOWNLOAD_FIRST}")
    words = line.split()[:1]  # spaces may be the separator
    pieces = [*words, *(cell for cells in as_data.values() for cell in cells[:MOST_PIECES])]
    if len(lacking) < len(required):  # then `image` is a header, though there may be an image.jpg
        pieces = list(filter(_is_media, pieces))
    if not any(_names_a_file(piece, is_file) for piece in pieces):
        raise no_column(str(path), lacking[0], required, header)
    # Two columns explain themselves, if a file and a caption are all that was asked for.
    pairs = required.keys() == {"file", "caption"} and all(n in required[n] for n in required)
    under_a_title = any(line.strip() for line in first[: number - 1])
    for separator in "\t|;," if pairs and not under_a_title else ():
        is_media = [_is_media(cell) for cell in as_data[separator] if cell]
        if sorted(is_media) == [False, True]:
            return 0, separator, ["file" if each else "caption" for each in is_media]
        if len(is_media) > 1:
            break
    wanted = " and ".join(repr(names[0]) for names in required.values())
    raise UserError(
        f"{path} has no header: row {number} is already data. Add a first row that names each "
        f"column, with {wanted} among them. Put a comma or a tab between columns."
    )


def _is_media(cell: str) -> bool:
    return CAPTION_NUMBER.sub("", cell.strip()).lower().endswith(MEDIA_SUFFIXES)


def _names_a_file(cell: str, is_file: Callable[[str], bool]) -> bool:
    """Its extension may be left out."""
    name = CAPTION_NUMBER.sub("", cell.strip())
    return _is_media(name) or (bool(name) and is_file(name))


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _cells(path: Path, start: int, separator: str, is_file: Callable[[str], bool]) -> Cells:
    if separator == "\t":
        # Most programs write tab-separated text with no quoting, where a quote is only a character.
        try:
            for _ in _quoted_cells(path, start, separator, is_file):
                pass
        except _QuoteError:
            lines = islice(all_lines(path), start, None)
            return enumerate(_reader(lines, "\t", quoting=csv.QUOTE_NONE), start + 1)
    return _quoted_cells(path, start, separator, is_file)


class _QuoteError(UserError):
    """A table's quotes do not pair up as CSV needs them to."""


def _quoted_cells(path: Path, start: int, separator: str, is_file: Callable[[str], bool]) -> Cells:
    reader = _reader(islice(all_lines(path), start, None), separator, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if any("\n" in cell and _holds_rows(cell, separator, is_file) for cell in cells):
                raise csv.Error("a quote swallowed other rows")
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(f"{path}, row {number}: {error}. Check its quotes.") from error


def _holds_rows(cell: str, separator: str, is_file: Callable[[str], bool]) -> bool:
    """A caption may have several lines. One with a separator beside a file's name is a row."""
    if separator == "\t":
        return "\t" in cell
    lines = (line for line in cell.split("\n") if separator in line)
    pieces = (piece.strip() for line in lines for piece in line.split(separator))
    return any(_names_a_file(each, is_file) for each in islice(pieces, MOST_PIECES))
