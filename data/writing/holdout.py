"""Cuts splits out of train, so that a picture's split depends on that picture alone.

Every picture has a rank, which is a hash of its content. `test` takes the lowest share of all
possible ranks, `val` the highest, and any other split the free share nearest to the middle.
Records that pairs link take the split of one of them.
"""

import io
import json
import os
import zipfile
from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from vlmo_jax.console import log
from vlmo_jax.data.example import Example, digest
from vlmo_jax.data.writing.links import leaders
from vlmo_jax.errors import UserError

CUT = "holdout.npz"  # in a dataset's folder: every rank that it has held, with its split
SAMPLED_BYTES = 2**16  # of a file; reading the whole of each video would double the work
BUCKETS = 2**20  # equal ranges of ranks, which are dealt out to the splits
BUCKET_WIDTH = np.uint64(2**64 // BUCKETS)
TRAIN = 0  # its place among a cut's splits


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


class Ranked:
    """The ranks of train's examples, and of the query pictures that link them."""

    def __init__(self) -> None:
        self.ranks, self.links = array("Q"), array("Q")

    def add(self, example: Example) -> None:
        self.ranks.append(own := rank(example))
        for picture in example.query_pictures:
            # The group that a table would give it as an example of its own.
            group = str(picture if isinstance(picture, Path) else digest(picture()))
            self.links.extend([own, rank(Example("", "", [picture], group=group))])


class Holdout:
    """The split of each example, given the shares to hold out and the ranks of all of train.

    In a small dataset a split may draw no picture, and is then lent one. The loan depends on the
    other pictures, so the cut is stored, and the dataset that replaces this one keeps to it.
    """

    def __init__(
        self,
        shares: Mapping[str, float],
        ranks: Sequence[int],
        replaced: Path,
        links: Sequence[int] = (),
    ) -> None:
        held_out = sorted(shares, key=lambda name: {"test": 0, "val": 1}.get(name, 2))
        self._names = ["train", *held_out]
        self._shares = json.dumps({name: shares[name] for name in held_out})
        present = np.unique(np.array(ranks, np.uint64))
        known, their_owners = self._earlier_cut(replaced / CUT)
        self._ranks = np.union1d(present, known)
        # Each rank's split, as an index into the names.
        self._owners = self._owners_of_buckets(shares)[self._ranks // BUCKET_WIDTH]
        self._owners[self._ranks.searchsorted(known)] = their_owners
        is_new, places = ~np.isin(self._ranks, known), self._ranks.searchsorted(present)
        # A new pair may join two splits. Train prevails, so that nothing trained on is held out.
        precedence = np.where(is_new, len(self._names), self._owners)[places]
        followed = self._ranks.searchsorted(leaders(present, links, precedence))
        followers = np.bincount(followed, minlength=len(self._ranks))
        if np.count_nonzero(followers) < len(self._names):
            raise UserError(
                f"--holdout would leave none of the {len(present)} training files. A file's "
                "captions, clips and copies stay together, as do files that pairs link."
            )
        outgrows_a_split = followers > max(min(shares.values()) * len(present), 1)
        self._owners[outgrows_a_split & is_new] = TRAIN
        for owner in range(len(self._names)):
            if owner not in self._owners[followed]:
                self._lend(owner, followers > 0, is_new)
        self._owners[places] = self._owners[followed]

    def split_of(self, example: Example) -> str:
        if example.split != "train":
            return example.split
        place = self._ranks[:-1].searchsorted(np.uint64(rank(example)))
        return self._names[self._owners[place]]

    def save(self, folder: Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, shares=self._shares, ranks=self._ranks, owners=self._owners)
        (folder / CUT).write_bytes(buffer.getvalue())

    def _earlier_cut(self, file: Path) -> tuple[np.ndarray, np.ndarray]:
        """Its ranks and their owners, if it had the same shares. Preparing mends a damaged one."""
        damaged = OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile
        with suppress(*damaged), file.open("rb") as opened, np.load(opened) as cut:
            if cut["shares"] == self._shares:
                return cut["ranks"], cut["owners"]
        return np.zeros(0, np.uint64), np.zeros(0, np.int16)

    def _owners_of_buckets(self, shares: Mapping[str, float]) -> np.ndarray:
        owners = np.full(BUCKETS, TRAIN, np.int16)
        for owner, name in enumerate(self._names[1:], start=1):
            order = np.argsort(_distance(name, np.arange(BUCKETS)), kind="stable")
            free = order[owners[order] == TRAIN]
            owners[free[: round(shares[name] * BUCKETS)]] = owner
        return owners

    def _lend(self, owner: int, is_present: np.ndarray, is_new: np.ndarray) -> None:
        """Gives an empty split the nearest new picture that another can spare, train's first."""
        name, sizes = self._names[owner], np.bincount(self._owners[is_present])
        new = np.flatnonzero(is_new & is_present)
        spare = new[sizes[self._owners[new]] > 1]
        if len(spare):
            distance = _distance(name, (self._ranks[spare] // BUCKET_WIDTH).astype(int))
            self._owners[spare[np.lexsort([distance, self._owners[spare] != TRAIN])[0]]] = owner
            return
        problem = (
            f"None of the pictures of {name} is left, and the others keep their splits. Add "
            "pictures, or cut anew under another --name."
        )
        if owner == TRAIN:
            raise UserError(problem)
        log.warning(problem)


def _distance(split: str, buckets: np.ndarray) -> np.ndarray:
    """From where the split starts to take its share."""
    return abs(buckets - {"test": 0, "val": BUCKETS}.get(split, BUCKETS // 2))
