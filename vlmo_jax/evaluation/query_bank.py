"""Nearest-neighbour normalisation: pictures and clips that are near every query lose some score.

    score(query, item) = query . item - 0.75 * mean(bank query . item, over the 16 nearest)

The bank holds captions like the queries, such as those of a training split. Nothing is trained.
"""

import math
import re
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.similarity import BLOCK, frames_of, similarity
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Split

NEIGHBOURS, WEIGHT = 16, 0.75
MOST_CAPTIONS = 20_000  # a larger split is thinned to about this many


def hub_penalty(
    vectors: Float[np.ndarray, "items width"],
    bank: Float[np.ndarray, "captions width"],
    neighbours: int = NEIGHBOURS,
    weight: float = WEIGHT,
) -> Float[np.ndarray, "items"]:
    """What to subtract from each item's similarity to any query.

    `vectors` are of pictures or clips, and `bank` of captions that are not the queries.
    """
    vectors, bank = np.asarray(vectors, np.float32), np.asarray(bank, np.float32)
    if vectors.ndim != 2 or bank.ndim != 2 or vectors.shape[1] != bank.shape[1]:
        raise UserError(
            f"hub_penalty takes two matrices of one width, not {vectors.shape} and {bank.shape}."
        )
    if not 1 <= neighbours <= len(bank):
        raise UserError(
            f"A query bank of {len(bank)} captions has no {neighbours} nearest ones. Use a larger "
            "bank: a thousand captions or more."
        )
    return penalties(vectors, bank, neighbours, weight)


def penalties(
    vectors: Float[np.ndarray, "items *frames width"],
    bank: Float[np.ndarray, "captions width"],
    neighbours: int = NEIGHBOURS,
    weight: float = WEIGHT,
) -> Float[np.ndarray, "items"]:
    """A block of items at a time. The bank's captions weight any frames as the queries do."""
    found = np.empty(len(vectors), np.float32)
    rows = max(1, BLOCK // (len(bank) * frames_of(vectors)))
    for start in range(0, len(vectors), rows):
        scores = similarity(vectors[start : start + rows], bank)
        found[start : start + rows] = penalty_of(scores, neighbours, weight)
    return found


def penalty_of(
    scores: Float[np.ndarray, "items captions"],
    neighbours: int = NEIGHBOURS,
    weight: float = WEIGHT,
) -> Float[np.ndarray, "items"]:
    """From each item's similarity to each caption of the bank."""
    nearest = np.partition(scores, -neighbours, axis=1)[:, -neighbours:]
    return weight * nearest.mean(axis=1)


def bank_captions(
    split: Split, queries: Collection[str] = (), paragraphs: bool = False
) -> list[str]:
    """The split's different captions, without any that is one of `queries`. All hosts call it.

    With `paragraphs`, a record's captions are joined into one, as the queries then are.
    """
    counts = split.counts["captions"]
    records = np.flatnonzero(counts)
    if not len(records):
        raise UserError(f"{split.name} has no captions, so it cannot be a query bank.")
    total = len(records) if paragraphs else int(counts.sum())
    stride = math.ceil(total / MOST_CAPTIONS)
    own = hosts.share_of_host(records[::stride].tolist())
    found: list[str] = []
    for captions in read_ahead(lambda index: split[index].captions, own):
        found += [" ".join(captions)] if paragraphs else captions
    captions_of_all_hosts = set().union(*hosts.gather(found))
    asked = set(map(_wording, queries))
    bank = sorted(caption for caption in captions_of_all_hosts if _wording(caption) not in asked)
    if len(bank) < NEIGHBOURS:
        apart = " that are not among the queries" if queries else ""
        raise UserError(
            f"{split.name} has {len(bank)} different captions{apart}, and a query bank needs at "
            f"least {NEIGHBOURS}."
        )
    return bank


def _wording(text: str) -> str:
    """Without case, spacing and punctuation, in which two copies of a benchmark often differ."""
    return re.sub(r"\W", "", text.casefold())
