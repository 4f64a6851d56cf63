"""What a reader is given."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vlmo_jax.console import log
from vlmo_jax.data.locating import MEDIA_SUFFIXES, Locator
from vlmo_jax.data.messages import brief
from vlmo_jax.data.tables.memory import HeldTable
from vlmo_jax.errors import UserError
from vlmo_jax.media.video import VIDEO_SUFFIXES, Video
from vlmo_jax.storage.folders import hidden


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
    tables: Sequence[HeldTable] = ()  # read in place of `path`, where their files' paths start
    locate: Locator = field(default_factory=Locator, compare=False)
    _warned: set[str] = field(default_factory=set, compare=False)

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def warn(self, message: str) -> None:
        """Once, though a source is read twice."""
        if message not in self._warned:
            self._warned.add(message)
            log.warning(brief(message))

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
