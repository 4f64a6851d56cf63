"""Finds the file that a table or an annotation names, though another machine wrote the name."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

from vlmo_jax.console import log
from vlmo_jax.data.messages import brief
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import VIDEO_SUFFIXES

MEDIA_SUFFIXES = (*SUFFIXES, *VIDEO_SUFFIXES)
DRIVE = re.compile(r"[A-Za-z]:/")


class Locator:
    """Looks for names under some folders. It works on strings, since making a Path is slow.

    A full path may start with a folder of another machine. The first one that is found settles
    which, so that a missing file is never taken for a namesake in another folder.
    """

    def __init__(self) -> None:
        self._foreign: dict[tuple[str, ...], str] = {}  # by the folders that stand for it

    def __call__(
        self, folders: Sequence[str], name: str, known: Sequence[str] = MEDIA_SUFFIXES
    ) -> str:
        """Where a file is, or else where it was first looked for. It may lack a `known` suffix."""
        if not (name.startswith("/") or DRIVE.match(name)):
            return _find(folders, name, known) or os.path.join(folders[0], name)
        key = tuple(folders)
        if found := _find([""], name, known):
            self._foreign.setdefault(key, "")
            return found
        settled = key in self._foreign
        cuts = [slash.end() for slash in re.finditer("/+", name)]
        for start in [self._foreign[key]] if settled else (name[:cut] for cut in cuts):
            if not start or not name.startswith(start) or os.path.isdir(start):
                continue
            if found := _find(folders, name.removeprefix(start), known):
                if not settled:
                    notice = f"{start} is not here, so paths are read without it, as {found}."
                    log.warning(brief(notice))
                self._foreign[key] = start
                return found
        return name


def _find(folders: Sequence[str], name: str, known: Sequence[str]) -> str | None:
    bare = not name.lower().endswith(tuple(known))
    suffixes = ["", *known, *map(str.upper, known)] if bare else [""]

    def paths() -> Iterator[str]:
        return (os.path.join(folder, name) + suffix for folder in folders for suffix in suffixes)

    if (found := next(filter(os.path.isfile, paths()), None)) or name.isascii():
        return found
    return next(filter(os.path.isfile, map(_as_on_the_disk, paths())), None)


def _as_on_the_disk(path: str) -> str:
    """macOS stores é as an e and an accent, and a keyboard types it as one character."""
    if path.isascii() or os.path.exists(path):
        return path
    folder, name = os.path.split(path)
    folder = _as_on_the_disk(folder)
    forms = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return next(filter(os.path.exists, (os.path.join(folder, form) for form in forms)), path)


def composed(name: str) -> str:
    """The one spelling by which names are compared."""
    return unicodedata.normalize("NFC", name)
