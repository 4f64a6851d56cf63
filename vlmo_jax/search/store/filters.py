"""Narrows a search to a folder, to some days or to one kind of segment."""

import os
import re
import unicodedata
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from vlmo_jax.errors import UserError
from vlmo_jax.search.store.database import SEGMENT_TABLES, Store

KINDS = {
    "photo": "start IS NULL AND {page} IS NULL",
    "video": "start IS NOT NULL",
    "page": "{page} IS NOT NULL",
}
OFFERED_FOLDERS = 500
DATE = re.compile(r"(\d{4})(?:-(\d\d?))?(?:-(\d\d?))?", re.ASCII)

Allowed = Bool[np.ndarray, "ids"]  # by a segment's id; the last entry stands for any later one


class Filter(NamedTuple):
    """What a hit has to be. An empty field asks for nothing."""

    folder: str = ""  # within the indexed one
    after: str | date = ""  # taken on this day or later; a year or a month means its first day
    before: str | date = ""  # taken earlier than this day
    kind: str = ""


EVERYTHING = Filter()


def allowed_by(store: Store, only: Filter) -> Allowed | None:
    """None where the filter asks for nothing."""
    conditions: list[str] = []
    values: list[str | bytes] = []
    if only.kind:
        if only.kind not in KINDS:
            raise UserError(f"kind must be one of {', '.join(KINDS)}, not {only.kind!r}.")
        conditions.append(KINDS[only.kind].format(page=store.since(4, "page")))
    if only.folder and (names := _names_in(store, only.folder)):
        conditions.append("name >= ? AND name < ?")
        values += names
    if only.after or only.before:
        conditions.append("taken >= ? AND taken < ?")
        values += _days(store, only.after, only.before)
    if not conditions:
        return None
    ids = store.column(f"SELECT id FROM {SEGMENT_TABLES} WHERE {' AND '.join(conditions)}", *values)
    allowed = np.zeros(max(ids, default=0) + 2, bool)
    allowed[ids] = True
    return allowed


def upper_folders(store: Store) -> list[str]:
    """Some folders to offer as filters: the first of those just below the top."""
    folders: list[str] = []
    query = "SELECT name FROM files WHERE name >= ? AND instr(name, x'2f') ORDER BY name LIMIT 1"
    start = b""
    while len(folders) < OFFERED_FOLDERS and (found := store.column(query, start)):
        folder = found[0].partition(b"/")[0]
        folders.append(os.fsdecode(folder))
        start = _names_under(folder)[1]
    return sorted(folders)


def _names_under(folder: str | bytes) -> list[bytes]:
    """The range of the names that start with this folder. "0" follows "/" in ASCII."""
    return [os.fsencode(folder) + end for end in (b"/", b"0")]


def _names_in(store: Store, folder: str) -> list[bytes]:
    """The range of names in a folder, or none for the top.

    It is named from the top of the indexed folder, or else by a path as a shell completes it.
    """
    top = Path(store.header.folder)
    readings = [os.path.normpath(folder)]
    with suppress(ValueError):  # it is not in the indexed folder
        readings.append(Path(os.path.expanduser(folder)).resolve().relative_to(top).as_posix())
    if readings[0] == ".":  # the working folder, if that is in the indexed one
        readings.reverse()
    # A Mac may store an accent apart from its letter, which nobody types.
    readings += [unicodedata.normalize(form, name) for name in readings for form in ("NFC", "NFD")]
    for name in readings:
        if name == ".":
            return []
        names = _names_under(name)
        if store.rows("SELECT 1 FROM files WHERE name >= ? AND name < ? LIMIT 1", *names):
            return names
    raise UserError(f"The index has no file in {folder!r}. Name a folder within {str(top)!r}.")


def _days(store: Store, after: str | date, before: str | date) -> list[str]:
    first, beyond = _day("after", after or date.min), _day("before", before or date.max)
    if first >= beyond:
        raise UserError(f"No day is both from {first} on and before {beyond}. Widen the dates.")
    if store.version < 4:
        raise UserError(
            "An earlier release made this index, and stored no dates. Run `vlmo index` once more."
        )
    return [first, beyond]


def _day(name: str, given: str | date) -> str:
    if isinstance(given, date):
        return given.isoformat()[:10]  # without a datetime's time
    if found := DATE.fullmatch(str(given).strip()):
        with suppress(ValueError):
            return date(*map(int, found.groups(default="1"))).isoformat()
    raise UserError(f"{name} must be a date such as 2024, 2024-05 or 2024-05-17, not {given!r}.")
