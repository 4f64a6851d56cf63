"""A split's training samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Int

from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.feature import Feature, texts_read
from vlmo_jax.pipeline.record import Record


@dataclass(frozen=True)
class Samples:
    """One per caption or question, as in VLMo, or per query picture. Else one per picture."""

    split: Split
    features: tuple[Feature, ...]
    skipped: tuple[str, ...] = ()  # the run's objectives that this split cannot feed
    whole_clips: bool = False  # the dual encoder and fusion layers read them, and scene text
    clips: bool | None = None  # only the clips, only the pictures, or with None every record

    @property
    def name(self) -> str:
        return self.split.name

    @cached_property
    def field(self) -> str:
        """The field of a record that makes its samples, such as "captions", or ""."""
        return texts_read(self.features)

    @property
    def has_texts(self) -> bool:
        return self.field in ("captions", "questions")

    @cached_property
    def _ends(self) -> Int[np.ndarray, "records"]:
        counts = self.split.counts
        per_record = counts[self.field] if self.field else np.ones(len(self.split), int)
        if self.clips is not None:
            is_clip = counts["frames"] > 1
            per_record = np.where(is_clip == self.clips, per_record, 0)
        return np.cumsum(per_record)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> tuple[Record, int]:
        """A record, and which of its texts is meant."""
        number = int(np.searchsorted(self._ends, index, side="right"))
        first = int(self._ends[number - 1]) if number else 0
        return self.split[number], index - first

    def firsts(self) -> Int[np.ndarray, "records"]:
        """The index of each record's first sample."""
        return np.union1d(0, self._ends)[:-1]

    def text(self, index: int) -> str:
        return self.text_of(*self[index])

    def text_of(self, record: Record, number: int) -> str:
        if self.field == "questions":
            return record.questions[number].text
        return record.captions[number] if self.has_texts else ""

    def by_shape(self) -> list["Samples"]:
        """Pictures and clips cannot share a batch, so a split that has both gives two sources."""
        if not self.whole_clips:
            return [self]
        parts = replace(self, clips=False), replace(self, clips=True)
        return [part for part in parts if len(part)]
