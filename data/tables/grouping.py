"""Brings together the rows that share a key, on a disk, since a table may not fit in memory."""

import pickle
import sqlite3
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from vlmo_jax.storage.full_disk import explain_full_disk

T = TypeVar("T")

IN_GROUPS = """
    SELECT min(rowid) OVER (PARTITION BY key) AS first, value FROM rows ORDER BY first, rowid
"""


def grouped(rows: Iterable[tuple[Hashable, T]]) -> Iterator[list[T]]:
    """The values of each key. Keys come in the order of their first rows."""
    # With no name, SQLite keeps the database in a temporary file that only this process can open.
    connection = sqlite3.connect("", check_same_thread=False)
    outcome = "No dataset was changed. SQLITE_TMPDIR can name another folder for it."
    with closing(connection) as database, explain_full_disk("a temporary file", outcome):
        database.execute("CREATE TABLE rows (key, value)")
        packed = ((ascii(key), pickle.dumps(value)) for key, value in rows)
        database.executemany("INSERT INTO rows VALUES (?, ?)", packed)
        for _, group in groupby(database.execute(IN_GROUPS), itemgetter(0)):
            yield [pickle.loads(value) for _, value in group]
