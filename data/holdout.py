"""Cuts splits out of train, so that adding one moves no picture of another.

Every picture has a rank, which is a hash of its content. `test` takes the lowest ranks, `val` the
highest, and any other split those nearest to the middle that are still free.
"""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from vlmo_jax.errors import UserError

from .example import Example, digest

SAMPLED_BYTES = 2**16  # of a file; reading the whole of each video would double the work


def rank(example: Example) -> int:
    """It does not depend on the order of the examples, or on how a file's path is spelled."""
    files = example.files
    with suppress(OSError):  # load() reports it
        if files and os.path.isfile(files[0]):
            with files[0].open("rb") as file:
                return _sampled(file)
        if not files and not example.group:  # as in a tar, whose name says nothing of its content
            if example.video and callable(example.video.file):
                with example.video.file() as member:
                    return _sampled(member)
            if example.pictures and callable(example.pictures[0]):
                return _sampled(io.BytesIO(example.pictures[0]()))
    text = "" if files else "\n".join(example.texts)
    return digest((example.group or text or example.id).encode(errors="replace"))


def _sampled(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - SAMPLED_BYTES, 0) // 2)
    return digest(size.to_bytes(8) + file.read(SAMPLED_BYTES))


class Holdout:
    """The split of each example, given the shares to hold out and the ranks of all of train."""

    def __init__(self, shares: Mapping[str, float], ranks: Sequence[int]) -> None:
        self._ranks = np.unique(np.array(ranks, np.uint64))
        self._names = ["train", *sorted(shares, key=lambda name: name not in ("test", "val"))]
        total = len(self._ranks)
        sizes = {name: max(1, round(share * total)) for name, share in shares.items()}
        if shares and sum(sizes.values()) >= total:
            raise UserError(
                f"--holdout would leave none of the {total} training files. A file's captions, "
                "clips and copies stay together."
            )
        places = np.arange(total)
        from_middle = np.argsort(abs(places - total // 2), kind="stable")
        self._owners = np.zeros(total, np.int32)  # each rank's split, as an index into the names
        for owner, name in enumerate(self._names[1:], start=1):
            order = {"test": places, "val": places[::-1]}.get(name, from_middle)
            free = order[self._owners[order] == 0]
            self._owners[free[: sizes[name]]] = owner

    def split_of(self, example: Example) -> str:
        if example.split != "train" or not len(self._ranks):
            return example.split
        place = self._ranks[:-1].searchsorted(np.uint64(rank(example)))
        return self._names[self._owners[place]]
