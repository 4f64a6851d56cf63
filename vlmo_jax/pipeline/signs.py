"""The words in a picture, laid out for fusion layers, which may answer with one or quote some."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vlmo_jax.models.config import BLANK

if TYPE_CHECKING:
    from vlmo_jax.pipeline.record import Word
    from vlmo_jax.pipeline.tokenizer import Tokenizer


class Slot(NamedTuple):
    """One token of a word."""

    token: int
    box: Sequence[float]
    word: str  # as OCR spelt it, in its first slot, and "" in the others


def sign_slots(words: Sequence[Word], tokenizer: Tokenizer, count: int) -> list[Slot]:
    """So many slots, in OCR's order. If the words need more, the tallest get them."""
    spelt = [
        [Slot(token, box, "" if n else part) for n, token in enumerate(tokenizer.pieces(part))]
        for text, box in words
        for part in text.split()  # some OCR files give whole lines
        if any(map(str.isalnum, part))
    ]
    spelt = [word for word in spelt if 0 < len(word) <= count]
    tallest_first = sorted(range(len(spelt)), key=lambda n: spelt[n][0].box[1] - spelt[n][0].box[3])
    fitting = np.cumsum([len(spelt[n]) for n in tallest_first]) <= count
    slots = [slot for n in sorted(tallest_first[: fitting.sum()]) for slot in spelt[n]]
    return slots + [Slot(BLANK, (0, 0, 0, 0), "")] * (count - len(slots))


def sign_arrays(slots: Sequence[Slot]) -> dict[str, np.ndarray]:
    return {
        "sign_tokens": np.array([slot.token for slot in slots], np.int32),
        "sign_boxes": np.array([slot.box for slot in slots], np.float32),
        "sign_starts": np.array([bool(slot.word) for slot in slots]),
    }
