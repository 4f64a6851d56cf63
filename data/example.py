"""What a reader is given and what it yields, with the few things that readers share."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.media.video import VIDEO_SUFFIXES, Video
from vlmo_jax.pipeline.record import NO_LABEL, Detection, Question
from vlmo_jax.storage.folders import hidden

from .locating import MEDIA_SUFFIXES, Locator
from .messages import brief, warn

MAX_LINE = 50_000_000  # characters
UNDECODED = re.compile("[\udc80-\udcff]")
SPLIT_ALIASES = {
    "training": "train",
    "restval": "train",
    "validation": "val",
    "valid": "val",
    "dev": "val",
    "testing": "test",
}


@dataclass(frozen=True)
class Source:
    """The file or folder to prepare, with the flags that say how to read it."""

    path: Path
    media: Path | None = None
    split: str = "train"  # for examples that name none; "" leaves it to the builder
    columns: Mapping[str, str] = field(default_factory=dict)  # our name to a table's
    protocol: str = ""  # which of a benchmark's cuts
    kept_columns: Sequence[str] = ()  # a table's other headers, to store with each record
    split_given: bool = False  # whether `split` came from a flag
    needs_captions: bool = False  # whether a table has to have a column of them
    locate: Locator = field(default_factory=Locator, compare=False)
    _warned: set[str] = field(default_factory=set, compare=False)

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def warn(self, message: str) -> None:
        """Once, though a source is read twice."""
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def files(self, *patterns: str) -> list[Path]:
        """The source itself if it is a file, else the files under it that match."""
        if not self.path.is_dir():
            return [self.path]
        if files := self.matching(*patterns):
            return files
        raise UserError(f"{self.path} holds no {' or '.join(patterns)}. Check the path and format.")

    def matching(self, *patterns: str) -> list[Path]:
        """The files under the folder that match in any letter case, but for hidden ones."""
        any_case = (re.sub("[A-Za-z]", lambda m: f"[{m[0]}{m[0].swapcase()}]", p) for p in patterns)
        found = {file for pattern in any_case for file in self.path.glob(pattern)}
        return sorted(f for f in found if not any(map(hidden, f.relative_to(self.path).parts)))

    def picture(self, name: str, subfolders: Sequence[str] = ()) -> Path:
        """Where a picture or a video is, or else where it was first looked for."""
        return self._media(name, subfolders, MEDIA_SUFFIXES)

    def video(self, name: str, subfolders: Sequence[str] = ()) -> Video:
        """A benchmark's clip. Its name may lack the extension, or have one that was converted."""
        subfolders = ("videos", "", *subfolders)
        exact = self._media(name, subfolders, VIDEO_SUFFIXES)
        stem = name.rpartition(".")[0]
        if exact.is_file() or not stem:
            return Video(exact)
        others = (self._media(each + ".mp4", subfolders, VIDEO_SUFFIXES) for each in (name, stem))
        return Video(next((path for path in others if path.is_file()), exact))

    def first(self, *names: str) -> Path | None:
        """The first of these files in the folder, or up to two folders below it."""
        found = (sorted(self.folder.glob("*/" * depth + n)) for n in names for depth in range(3))
        return next((paths[0] for paths in found if paths), None)

    def needed(self, *names: str) -> Path:
        if path := self.first(*names):
            return path
        raise UserError(f"{self.folder} holds no {' or '.join(names)}. Check the path and format.")

    def _media(self, name: str, subfolders: Sequence[str], known: Sequence[str]) -> Path:
        root, name = self.media or self.folder, name.replace("\\", "/")
        return Path(
            self.locate([os.path.join(root, each) for each in (*subfolders, "")], name, known)
        )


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
    pictures: Sequence[Path | Callable[[], bytes]] = ()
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

    @property
    def texts(self) -> list[str]:
        return [*self.captions, *(question.text for question in self.questions)]

    @property
    def files(self) -> list[Path]:
        media = [self.video.file] if self.video else self.pictures
        return [each for each in media if isinstance(each, Path)]


def split_name(name: str) -> str:
    name = name.strip().lower().replace("-", "_")
    return SPLIT_ALIASES.get(name, name)


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turns a file that is not what a reader expects into a message."""
    try:
        yield
    except (UserError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except Exception as error:  # each parser has its own kinds
        cause = (
            f"it has no field {error}" if isinstance(error, KeyError) else brief(str(error), 300)
        )
        raise UserError(f"{path} is not {expected}: {cause}. Check the file and format.") from error


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def all_lines(path: Path) -> Iterator[str]:
    """With their ends. A bad byte is kept until its row is known."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), start=1):
            if not line.isascii() and UNDECODED.search(line):
                raise UserError(f"{path}, row {number} is not UTF-8 text. Save the file as UTF-8.")
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, row {number} is over {MAX_LINE:,} characters long.")
            yield line


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((n, text) for n, line in enumerate(all_lines(path), start=1) if (text := line.strip()))


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise UserError(f"{path}, row {number} is not a JSON object. Put one on each line.")
        yield number, row
