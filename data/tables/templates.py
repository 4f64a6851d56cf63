"""Captions that are made of a row's cells, as in "{Title} by {Author}"."""

import re
from collections.abc import Mapping
from typing import Any

from vlmo_jax.data.tables.cells import text_values, texts
from vlmo_jax.data.tables.headers import FIELD, Columns

# Not str.format, since a header may hold a dot or a colon.
BRACES = re.compile(r"\{([^{}]+)\}")


def template_columns(template: str) -> Columns:
    """Those that it names. A plain header names none."""
    return {FIELD + header: [header] for header in BRACES.findall(template)}


def filled(template: str, place: str, cells: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The caption, and the headers of its empty cells. If all are empty, so is the caption."""
    headers = BRACES.findall(template)
    words = {header: _in_words(place, header, cells[FIELD + header]) for header in headers}
    caption = BRACES.sub(lambda found: words[found[1]], template) if any(words.values()) else ""
    return " ".join(caption.split()), [header for header in words if not words[header]]


def _in_words(place: str, header: str, cell: Any) -> str:
    # In pandas, one empty cell makes floats of a column's whole numbers.
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return ", ".join(texts(text_values(place, header, cell)))
