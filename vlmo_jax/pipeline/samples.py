"""A split's training samples, and which terms of the loss they can feed."""

import numpy as np
from jaxtyping import Bool

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Record

# The pictures per record, and the field of texts, that each term cannot do without.
TERM_INPUTS = {
    "itc": (1, "captions"),
    "ftc": (1, "captions"),
    "tag": (1, "captions"),
    "mask": (1, "captions"),
    "itm": (1, "captions"),
    "mlm": (0, "captions"),
    "mim": (1, ""),
    "vqa": (1, "questions"),
    "nlvr2": (2, "captions"),
}
OBJECT_TERMS = frozenset({"tag", "mask"})
DUAL_TERMS = OBJECT_TERMS | {"itc", "ftc"}  # only these read a whole clip, or scene text


class Samples:
    """One sample per caption or question, as in VLMo; per picture if no term reads text."""

    def __init__(
        self,
        split: Split,
        terms: tuple[str, ...],
        records: Bool[np.ndarray, "records"] | bool = True,
        clips: bool = False,
    ) -> None:
        self.split, self.clips = split, clips
        self.terms = tuple(term for term in terms if supports(split, term))
        if not self.terms:
            needs = "; ".join(describe_inputs(term) for term in terms)
            raise UserError(f"{split.name} has nothing for this run's losses: {needs}.")
        self.frames = max(TERM_INPUTS[term][0] for term in self.terms)
        self.field = max(TERM_INPUTS[term][1] for term in self.terms)
        each = split.counts[self.field] if self.field else np.ones(len(split), int)
        self._ends = np.cumsum(each * records)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> tuple[Record, int]:
        """A record, and which of its texts is meant."""
        number = int(np.searchsorted(self._ends, index, side="right"))
        return self.split[number], index - (int(self._ends[number - 1]) if number else 0)

    def text(self, index: int) -> str:
        record, item = self[index]
        return record.questions[item].text if self.field == "questions" else record.captions[item]

    def by_shape(self) -> list["Samples"]:
        """Pictures and clips cannot share a batch, so a split that has both gives two sources."""
        if not DUAL_TERMS.intersection(self.terms):
            return [self]
        is_clip = self.split.counts["frames"] > 1
        parts = (Samples(self.split, self.terms, is_clip == each, each) for each in (False, True))
        return [part for part in parts if len(part)]


def supports(split: Split, term: str) -> bool:
    frames, field = TERM_INPUTS[term]
    if term in OBJECT_TERMS and not split.has_objects:
        return False
    return bool(split.counts["frames"].min() >= frames and split.counts[field or "frames"].any())


def describe_inputs(term: str) -> str:
    frames, field = TERM_INPUTS[term]
    pictures = ["", "pictures", "pairs of pictures"][frames]
    objects = " and objects, which `vlmo annotate NAME --objects` adds" * (term in OBJECT_TERMS)
    return f"{term} needs {' with '.join(filter(None, [pictures, field]))}{objects}"
