"""What a reader yields."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vlmo_jax.media.video import Video
from vlmo_jax.pipeline.record import NO_LABEL, Detection, Question

MAX_FILE_BYTES = 256 * 2**20  # of a picture, and of a clip's stored frames

Stored = Path | Callable[[], bytes]  # a picture


class Found(NamedTuple):
    """A word of scene text, as its source gives it."""

    text: str
    box: tuple[float, ...]  # x0, y0, x1, y1
    size: tuple[float, float] | None = None  # of the picture, in the box's unit; None: its pixels


@dataclass(frozen=True)
class Example:
    """A light description of a record: its pictures are not yet read."""

    id: str
    split: str
    pictures: Sequence[Stored] = ()
    captions: Sequence[str] = ()
    questions: Sequence[Question] = ()
    label: int = NO_LABEL
    group: str = ""  # examples of one group share pictures, so --holdout keeps them together
    origin: str = ""  # the file and row, for messages
    scene_text: Sequence[Found] = ()
    video: Video | None = None  # in place of pictures
    objects: Sequence[Detection] = ()  # `frame` counts a clip's eight evenly spaced frames
    problem: str = ""  # why it is broken, if the reader can tell
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # as a record's
    query_pictures: Sequence[Stored] = ()  # likewise

    @property
    def texts(self) -> list[str]:
        return [*self.captions, *(question.text for question in self.questions)]

    @property
    def files(self) -> list[Path]:
        media = [self.video.file] if self.video else self.pictures
        return [each for each in media if isinstance(each, Path)]


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
