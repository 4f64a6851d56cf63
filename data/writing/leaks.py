"""Finds the records of train that show what a held-out split shows."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from vlmo_jax.data.example import Example, digest
from vlmo_jax.data.messages import quoted
from vlmo_jax.data.writing.holdout import rank
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.record import Record

Sight = tuple[int, float, float]  # the hash of a picture or a video, and the seconds that are shown
ALL_OF_IT = (0.0, math.inf)
COMPARED_SIDE = 64  # the fewest pixels to which a JPEG is reduced


@dataclass
class Sights:
    """What each record shows. Train's are in arrays, since it may have many millions."""

    counts: "array[int]" = field(default_factory=lambda: array("I"))  # for each record of train
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))
    starts: "array[float]" = field(default_factory=lambda: array("d"))
    ends: "array[float]" = field(default_factory=lambda: array("d"))
    held_out: list[tuple[Sight, str]] = field(default_factory=list)  # and whose it is

    def add(self, split: str, id: str, sights: list[Sight]) -> None:
        if split == "train":
            self.counts.append(len(sights))
            for hash, start, end in sights:
                self.hashes.append(hash)
                self.starts.append(start)
                self.ends.append(end)
        elif not split.startswith("train"):  # train_small is not there to be scored
            self.held_out += [(sight, f"{quoted(id)} in {split}") for sight in sights]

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


def sights_of(example: Example, record: Record) -> list[Sight]:
    """It decodes the example's pictures, and so raises for a broken one.

    A picture is known by its pixels. A clip is known by its frames, and by its span of its file.
    """
    if video := example.video:
        frames = digest(b"".join(record.frames))
        return [(frames, *ALL_OF_IT), (rank(example), video.start, video.end)]
    hashes = list(map(_pixel_hash, record.frames))
    if len(hashes) > 2:  # a clip that came as pictures, and not a pair
        hashes = [digest(str(hashes).encode())]
    return [(hash, *ALL_OF_IT) for hash in hashes]


def sight_of(picture: bytes) -> Sight:
    return _pixel_hash(picture), *ALL_OF_IT


def _pixel_hash(content: bytes) -> int:
    """The smallest decode of a JPEG still reads all of its bytes."""
    image = open_picture(content, COMPARED_SIDE, rough=True)
    return digest(str(image.size).encode() + image.tobytes())
