"""Finds the records of train that show what a held-out split shows."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from vlmo_jax.data.example import Example, digest
from vlmo_jax.data.messages import quoted
from vlmo_jax.pipeline.record import Record

Sight = tuple[int, float, float]  # the hash of a picture or a video, and the seconds that are shown
ALL_OF_IT = (0.0, math.inf)


@dataclass
class Sights:
    """What each record shows. Train's are in arrays, since it may have many millions."""

    counts: "array[int]" = field(default_factory=lambda: array("H"))  # for each record of train
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))
    starts: "array[float]" = field(default_factory=lambda: array("d"))
    ends: "array[float]" = field(default_factory=lambda: array("d"))
    held_out: list[tuple[Sight, str]] = field(default_factory=list)  # and whose it is

    def add(self, split: str, example: Example, record: Record) -> None:
        sights = _sights(example, record)
        if split == "train":
            self.counts.append(len(sights))
            for hash, start, end in sights:
                self.hashes.append(hash)
                self.starts.append(start)
                self.ends.append(end)
        elif not split.startswith("train"):  # train_small is not there to be scored
            self.held_out += [(sight, f"{quoted(record.id)} in {split}") for sight in sights]

    def leaks(self) -> tuple[dict[int, str], dict[int, str]]:
        """The records that are held out too, and those from another part of a held-out video.

        Each is given by its number in train, with the held-out record that it meets.
        """
        held_out = defaultdict(list)
        for (hash, start, end), whose in self.held_out:
            held_out[hash].append((start, end, whose))
        numbers = (number for number, count in enumerate(self.counts) for _ in range(count))
        trained = zip(numbers, self.hashes, self.starts, self.ends, strict=True)
        same: dict[int, str] = {}
        near: dict[int, str] = {}
        for number, hash, start, end in trained if held_out else ():
            for their_start, their_end, whose in held_out.get(hash, ()):
                overlap = start < their_end and their_start < end
                (same if overlap else near).setdefault(number, whose)
        return same, {number: whose for number, whose in near.items() if number not in same}


def _sights(example: Example, record: Record) -> list[Sight]:
    """A picture is known by its bytes. A clip is too, and by its span of its file."""
    video = example.video
    if not video and len(record.frames) <= 2:
        return [(digest(frame), *ALL_OF_IT) for frame in record.frames]
    sights = [(digest(b"".join(record.frames)), *ALL_OF_IT)]
    if video and (example.files or example.group):  # a table groups embedded videos by their bytes
        file = bytes(example.files[0].resolve()) if example.files else example.group.encode()
        sights.append((digest(file), video.start, video.end))
    return sights
