"""An index's query bank: hubs, which lie near every query, lose some score in a search by words.

The method is that of evaluation/query_bank.py. It is imported only when there is work for it,
since it brings JAX.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from vlmo_jax.search.store.database import BLOCK, Store, as_blob

Penalties = Float[np.ndarray, "ids"]  # by a segment's id


class Bank(NamedTuple):
    """A query bank that is yet to be embedded. Without a dataset, it stands for none."""

    dataset: str
    captions: Sequence[str] = ()


def read_bank(dataset: str, data_dir: str) -> Bank:
    if not dataset:
        return Bank("")
    from vlmo_jax.data import open_dataset
    from vlmo_jax.evaluation.query_bank import bank_captions

    return Bank(dataset, bank_captions(open_dataset(dataset, data_dir)["train"]))


def set_bank(store: Store, dataset: str, vectors: Iterable[Float[np.ndarray, "width"]]) -> None:
    """Replaces the query bank, and drops the penalties that came from the last one."""
    with store.transaction() as database:
        database.execute("DELETE FROM penalties")
        database.execute("DELETE FROM bank")
        database.executemany("INSERT INTO bank VALUES (?)", ([as_blob(each)] for each in vectors))
        # This commits it all.
        store.change_header(query_bank=dataset, bank_fingerprint=store.header.fingerprint)


def add_penalties(store: Store) -> None:
    """Works out the penalty of each segment that has none yet."""
    lacking = "SELECT id FROM segments WHERE id NOT IN (SELECT id FROM penalties)"
    if not store.header.query_bank or not (ids := store.column(lacking)):
        return
    from vlmo_jax.evaluation.query_bank import hub_penalty

    bank = store.stack(store.column("SELECT vector FROM bank"))
    for first in range(0, len(ids), BLOCK):
        segments, vectors = store.segments(ids[first : first + BLOCK])
        rows = zip(segments, hub_penalty(vectors, bank).tolist(), strict=True)
        with store.transaction() as database:
            database.executemany("INSERT INTO penalties VALUES (?, ?)", rows)


def read_penalties(store: Store) -> Penalties | None:
    """A segment that a run has not come to yet gets the mean, or it would top every search."""
    query = "SELECT id, penalty FROM penalties"
    if not store.header.query_bank or not (known := dict(store.rows(query))):
        return None
    values = np.array(list(known.values()), np.float32)
    # One entry more than the known ids need: a search reads that last one for any later id.
    penalties = np.full(max(known) + 2, values.mean())
    penalties[list(known)] = values
    return penalties
