"""Runs the heads of the fused pass on pairs of a picture and a text."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Visual
from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.inference.runner import Method, Runner
from vlmo_jax.media.ocr import recognise
from vlmo_jax.media.pictures import Picture, open_picture
from vlmo_jax.media.video import is_video_file
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.fused import picture_of, text_of
from vlmo_jax.objectives.itm import match_logits
from vlmo_jax.objectives.vqa import answer_logits
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.record import Word, encodable
from vlmo_jax.pipeline.signs import Slot, sign_arrays, sign_slots

Numbers = Int[np.ndarray, "pairs"]
Flags = Sequence[bool] | Bool[np.ndarray, "items"]
T = TypeVar("T")

PAIRS_AT_ONCE = 4096
KEPT_BYTES = 2**30  # of pictures' sides, and as many of texts'


def by_kind(is_clip: Flags, work: Callable[[Numbers], Iterable[T]]) -> list[T]:
    """What `work` gives for each number, in order. A batch holds pictures or clips, never both."""
    results: dict[int, T] = {}
    for kind in np.unique(is_clip):
        numbers = np.flatnonzero(np.equal(is_clip, kind))
        results.update(zip(numbers.tolist(), work(numbers), strict=True))
    return [results[number] for number in range(len(is_clip))]


def visual_of(run: Runner, file: Picture, words: Sequence[Word] | None = None) -> Visual:
    """A picture, or as many of a video's frames as the fused pass reads."""
    if is_video_file(file):
        return Visual(run.clip(file, run.config.fused_frames), words)
    return Visual([file], words)


def slots_of(run: Runner, visual: Visual) -> list[Slot]:
    """The words that the fused pass reads in a picture. If none are given, OCR finds them."""
    if not run.config.sign_slots:
        return []
    pictures, words = visual
    if words is None:
        words = recognise(open_picture(pictures[len(pictures) // 2]))
    return sign_slots(words, run.text_tokenizer, run.config.sign_slots)


def picture_row(run: Runner, visual: Visual, slots: list[Slot] | None = None) -> Batch:
    """What `picture_of` takes, for one row."""
    slots = slots_of(run, visual) if slots is None else slots
    return Batch({"frames": run.frames(visual.pictures), **(sign_arrays(slots) if slots else {})})


class Pairs:
    """Some pictures and some texts, of which any may be fused with any.

    Under fusion layers nearly all the work is the towers', so each item passes its tower once.
    """

    def __init__(
        self,
        run: Runner,
        picture: Callable[[int], Batch],
        is_clip: Flags,
        texts: Sequence[str],
        picture_side: Method = picture_of,
    ) -> None:
        """`picture` makes the row of a picture's number. `picture_side` reads such rows."""
        self._run, self._is_clip, self._texts = run, np.asarray(is_clip), texts
        self._picture_side, self._picture = picture_side, picture
        self._picture_sides = _Sides(run, picture_side, picture)
        self._text_sides = _Sides(run, text_of, self._text)

    def _text(self, number: int) -> Batch:
        tokens, length = self._run.text(self._texts[number])
        return Batch({"tokens": tokens, "lengths": length})

    def __call__(self, head: Method, pictures: Numbers, texts: Numbers) -> np.ndarray:
        """`head(model, picture, text)` for each pair. Pairs of one picture should be neighbours."""
        is_clip = self._is_clip[pictures]
        return np.array(by_kind(is_clip, lambda own: self._alike(head, pictures[own], texts[own])))

    def _alike(self, head: Method, pictures: Numbers, texts: Numbers) -> np.ndarray:
        if not self._run.config.fusion:

            def row(pair: int) -> tuple[Batch]:
                return (self._picture(int(pictures[pair])) | self._text(int(texts[pair])),)

            return self._run.joined(_in_one_pass(head, self._picture_side), row, len(texts))
        step = max(PAIRS_AT_ONCE, self._run.batch_size)
        parts = (slice(start, start + step) for start in range(0, len(texts), step))
        return np.concatenate([self._on_sides(head, pictures[x], texts[x]) for x in parts])

    def _on_sides(self, head: Method, pictures: Numbers, texts: Numbers) -> np.ndarray:
        rows = list(zip(self._picture_sides(pictures), self._text_sides(texts), strict=True))
        return self._run.joined(head, rows.__getitem__, len(rows))

    def matched(self, pictures: Numbers, texts: Numbers) -> Float[np.ndarray, "pairs 2"]:
        """The logits that each text does not describe its picture, and that it does."""
        logits = self(match_logits, pictures, texts).reshape(-1, 2)
        if not np.isfinite(logits).all():
            raise UserError("The model's ITM head gives scores that are not finite.")
        return logits


class _Sides:
    """What `method` makes of each item. It keeps them for as long as they fit."""

    def __init__(self, run: Runner, method: Method, row: Callable[[int], Batch]) -> None:
        self._run, self._method, self._row = run, method, row
        self._kept: dict[int, Any] = {}
        self._bytes = 0

    def __call__(self, numbers: Numbers) -> list[Any]:
        if self._bytes > KEPT_BYTES:
            self._kept, self._bytes = {}, 0
        if new := sorted(set(numbers.tolist()) - self._kept.keys()):
            sides = self._run.joined(self._method, lambda n: (self._row(new[n]),), len(new))
            self._bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(sides))
            for row, number in enumerate(new):
                self._kept[number] = jax.tree.map(itemgetter(row), sides)
        return [self._kept[number] for number in numbers.tolist()]


@cache  # or each call would compile it anew
def _in_one_pass(head: Method, picture_side: Method) -> Method:
    @wraps(head)
    def method(model: Model, batch: Batch) -> Array:
        return head(model, picture_side(model, batch), text_of(model, batch))

    return method


def _best_answer(model: Model, picture: Side, text: Side) -> Int[Array, "batch"]:
    return answer_logits(model, picture, text).argmax(axis=1)


def answers(
    run: Runner,
    visual: Callable[[int], Visual],
    is_clip: Flags,
    pictures: Numbers,
    questions: Sequence[str],
) -> list[str]:
    """For each question about the picture of its number: a known answer, or a word of a sign."""
    run.require_head("vqa", "Answering")
    for question in questions:
        if isinstance(question, str) and not encodable(question).strip():
            raise UserError("A question is empty.")

    slots = cache(lambda number: slots_of(run, visual(number)) if run.config.sign_slots else [])
    texts = first_alike(map(str, questions))
    pairs = Pairs(
        run, lambda number: picture_row(run, visual(number), slots(number)), is_clip, questions
    )
    known, chosen = run.config.answers, pairs(_best_answer, pictures, texts).tolist()
    return [
        known[choice] if choice < len(known) else slots(picture)[choice - len(known)].word
        for picture, choice in zip(pictures.tolist(), chosen, strict=True)
    ]
