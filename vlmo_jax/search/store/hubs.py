"""An index's query bank: hubs, which lie near every query, lose some score in a search by words.

The method is that of evaluation/query_bank.py. It is imported only when there is work for it,
since it brings JAX.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from vlmo_jax.search.store.database import BLOCK, Header, Store

Penalties = Float[np.ndarray, "ids"]  # by a segment's id


def read_captions(dataset: str, data_dir: str) -> Sequence[str]:
    from vlmo_jax.data import open_dataset
    from vlmo_jax.evaluation.query_bank import bank_captions

    return bank_captions(open_dataset(dataset, data_dir)["train"])


def is_outdated(header: Header) -> bool:
    """Whether an earlier release embedded the bank, whose tokenizer may have read it otherwise."""
    is_current = header.bank_fingerprint == header.fingerprint and not header.has_checksum
    return bool(header.query_bank) and not is_current


def add_penalties(store: Store) -> None:
    """Works out the penalty of each segment that has none yet."""
    if not store.header.query_bank or not (ids := store.without_penalty()):
        return
    from vlmo_jax.evaluation.query_bank import hub_penalty

    bank = store.bank()
    for first in range(0, len(ids), BLOCK):
        segments, vectors = store.segments(ids[first : first + BLOCK])
        store.add_penalties(dict(zip(segments, hub_penalty(vectors, bank).tolist(), strict=True)))


def read_penalties(store: Store) -> Penalties | None:
    """A segment that a run has not come to yet gets the mean, or it would top every search."""
    if not store.header.query_bank or not (known := store.penalties()):
        return None
    values = np.array(list(known.values()), np.float32)
    # One entry more than the known ids need: a search reads that last one for any later id.
    penalties = np.full(max(known) + 2, values.mean())
    penalties[list(known)] = values
    return penalties
