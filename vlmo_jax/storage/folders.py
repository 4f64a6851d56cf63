"""The one walk over a user's folder, for `prepare`, `embed` and `index`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

# Thumbnails, recycle bins and snapshots of Synology, QNAP, Windows and others, in lower case.
JUNK_FOLDERS = frozenset(
    {
        *("@eadir", "#recycle", "#snapshot", "@sharebin", "@tmp"),
        *("@__thumb", "@recycle", "@recently-snapshot", "@transcode"),
        *("$recycle.bin", "recycler", "system volume information"),
        *("__macosx", "network trash folder", "lost+found"),
    }
)


def hidden(name: str) -> bool:
    """Hidden files include the "._" twins that macOS leaves in archives."""
    return name.startswith(".") or name.lower() in JUNK_FOLDERS


def walk(folder: Path, lenient: bool = False) -> Iterator[Path]:
    """The files under a folder, through links too.

    With `lenient`, a subfolder that cannot be listed is given in place of its files.
    """
    for found in files_and_errors(folder):
        if isinstance(found, Path):
            yield found
        elif lenient and Path(found.filename) != folder:
            yield Path(found.filename)
        else:
            raise found


def files_and_errors(
    folder: Path, enter: Callable[[Path], bool] = lambda _: True, above: tuple[str, ...] = ()
) -> Iterator[Path | OSError]:
    """The files that are not hidden, in order, and the error of each folder that has one.

    `enter` is asked before each subfolder. Only one folder is listed at a time.
    """
    real = os.path.realpath(folder)
    if real in above:  # a link that leads back
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each.name, _is_folder(each)) for each in listing)
    except OSError as error:
        yield OSError(error.errno, error.strerror, str(folder))
        return
    for name, is_folder in entries:
        if hidden(name):
            continue
        if not is_folder:
            yield folder / name
        elif enter(folder / name):
            yield from files_and_errors(folder / name, enter, (*above, real))


def _is_folder(entry: os.DirEntry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that cannot be followed, which whoever reads it will report
        return False
