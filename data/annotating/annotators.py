"""The two things that `vlmo annotate` can find in a record: words and objects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image

from vlmo_jax.media.clips import DETECTED_FRAMES, sample_indices
from vlmo_jax.media.detection import load_detector
from vlmo_jax.media.ocr import ocr_engine, recognise
from vlmo_jax.parallel import cores
from vlmo_jax.pipeline.record import Detection, Word

Find = Callable[[Image.Image], Sequence[tuple]]  # what it gives can be kept as JSON


class Annotator(NamedTuple):
    """How one field of a record is filled from its pictures."""

    field: str  # of the record
    settings: str  # progress made with other settings is not reused
    start: Callable[[], Find]
    frames: Callable[[int], Sequence[int]]  # which to read, of so many
    entry: Callable[..., tuple]  # (frame, *one thing found) to an entry of the field
    ahead: int = 0  # records that other threads work on meanwhile; a detector fills the cores alone


def find_words() -> Annotator:
    def start() -> Find:
        ocr_engine()
        return recognise

    def word(frame: int, text: str, box: Sequence[float]) -> Word:
        return Word(text, tuple(box))

    return Annotator("scene_text", "", start, lambda total: [total // 2], word, ahead=2 * cores())


def find_objects(detector: str, size: int) -> Annotator:
    """`size` is the short side that the detector sees. With 0 it is the detector's own."""

    def frames(total: int) -> list[int]:
        return sorted(set(sample_indices(total, DETECTED_FRAMES)))

    def detection(frame: int, tag: str, box: Sequence[float], score: float) -> Detection:
        return Detection(frame, tag, tuple(box), score)

    return Annotator(
        "objects", f"{detector} {size}", lambda: load_detector(detector, size), frames, detection
    )
