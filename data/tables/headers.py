"""How a table's headers are matched to the columns that a reader asks for."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from vlmo_jax.data.messages import listed
from vlmo_jax.errors import UserError

KEPT = "kept:"  # starts our name for a column of --columns
FIELD = "field:"  # and for one that a caption's template names
MORE_CAPTIONS = "more captions"  # our name for all of its headers that a table has, not the first
URL = re.compile(r"(?:https?|ftp|s3|gs|hf)://", re.IGNORECASE)
DOWNLOAD_FIRST = (
    "vlmo downloads nothing. Fetch the files first, for example with `img2dataset "
    "--output_format=webdataset`, and then run `vlmo prepare webdataset`."
)

Columns = Mapping[str, Sequence[str]]  # our name to the headers that may stand for it
Rows = Iterator[tuple[int, Mapping[str, Any]]]  # each with its number, and its cells by header


def tidy(header: str) -> str:
    return re.sub(r"[\s_]+", "_", header.strip().lower())


def wanted_headers(columns: Columns) -> set[str]:
    return {tidy(header) for headers in columns.values() for header in headers}


def picture_headers(columns: Columns) -> set[str]:
    return {tidy(header) for name in ("file", "query") for header in columns.get(name, ())}


def absent(headers: Collection[str], required: Columns) -> list[str]:
    return [name for name, names in required.items() if not any(tidy(n) in headers for n in names)]


class NoColumn(UserError):
    """A table lacks a column. The `problem` holds for any table, and the advice for `prepare`."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


def no_column(place: str, name: str, required: Columns, found: Sequence[str]) -> NoColumn:
    problem = f"{place} has no column {required[name][0]!r}; it has {listed(found)}."
    if name.startswith(KEPT):
        return NoColumn(problem, "Name only these in --columns.")
    if name.startswith(FIELD):
        return NoColumn(problem, "Name only these in the caption's braces.")
    if name == "folder":  # WebVid's, which has no flag
        return NoColumn(problem, "Rename the right one.")
    advice = f"Rename the right one, or for a table of your own name it with --{name}_column."
    if name == "caption":
        advice += " For pairs of pictures, name the other picture's with --query_column."
    if name == "file" and any(header.endswith("url") for header in found):
        advice += f" A column of URLs will not do: {DOWNLOAD_FIRST}"
    return NoColumn(problem, advice)
