"""What an objective reads of a record. Each feature is one small step of the Grain pipeline.

Objectives name features, and have to run in a bare JAX environment. So a feature imports no
decoder or tokenizer, and gets both from the sample.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from vlmo_jax.pipeline.datasets import Split
    from vlmo_jax.pipeline.record import Record
    from vlmo_jax.pipeline.sample import Sample

Row = dict[str, np.ndarray]


class Stage(IntEnum):
    """Features run in this order, so that a later one can use what an earlier one chose."""

    PICTURES = 0
    OBJECTS = 1
    TEXT = 2
    TARGETS = 3


class Feature:
    """One input of an objective. A subclass overrides `read`."""

    stage: ClassVar[Stage] = Stage.TARGETS
    requires: ClassVar[tuple[Feature, ...]] = ()  # features that have to run before this one
    pictures: ClassVar[int] = 0  # how many of a record's pictures it reads
    texts: ClassVar[str] = ""  # a record's field, such as "captions", to make a sample of each
    replaces: ClassVar[tuple[str, ...]] = ()  # arrays of earlier features that it may overwrite

    def __eq__(self, other: object) -> bool:
        """Objectives that ask for equal features share one."""
        return type(other) is type(self) and repr(vars(other)) == repr(vars(self))

    def __hash__(self) -> int:
        return hash(type(self))

    def read(self, sample: Sample) -> Row:
        """The arrays that it adds to a row. Their shapes must be the same for every sample."""
        raise NotImplementedError

    def lacking(self, split: Split) -> str:
        """What the split would need to feed this feature, or "" if it can."""
        if split.counts["frames"].min() < self.pictures:
            return "pictures" if self.pictures == 1 else "pairs of pictures"
        if self.texts and not split.counts[self.texts].any():
            return self.texts
        return ""

    def example(self, record: Record) -> Record:
        """`record` with anything more that `read` needs. Planning a run has no dataset."""
        return record


def in_order(features: Iterable[Feature]) -> tuple[Feature, ...]:
    """These and all that they require, once each, in the order in which they run."""
    found: list[Feature] = []
    for feature in features:
        for each in (*in_order(feature.requires), feature):
            if each not in found:
                found.append(each)
    return tuple(sorted(found, key=lambda feature: feature.stage))


def lacking(features: Iterable[Feature], split: Split) -> str:
    """All that the split would need to feed these features, or "" if it can."""
    needs = dict.fromkeys(feature.lacking(split) for feature in in_order(features))
    return " and ".join(need for need in needs if need)


def pictures_read(features: Iterable[Feature]) -> int:
    return max((feature.pictures for feature in in_order(features)), default=0)


def texts_read(features: Iterable[Feature]) -> str:
    return max((feature.texts for feature in in_order(features)), default="")


def content_id(content: bytes) -> np.ndarray:
    """Equal for equal content, even across datasets."""
    return np.array(zlib.crc32(content), np.uint32)
