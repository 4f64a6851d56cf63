"""A folder for each class, as CLASS/FILE, SPLIT/CLASS/FILE or CLASS/SPLIT/FILE.

The class is the caption.
"""

from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.errors import UserError

from .example import MEDIA_SUFFIXES, Example, Source, hidden, split_name
from .folder import media_fields
from .layout import folder_split, walk


def read(source: Source) -> Iterator[Example]:
    if not source.path.is_dir():
        raise UserError(
            f"{source.path} is a file. Name the folder that holds the classes' folders."
        )
    root = _unwrapped(source.path)
    has_splits = any(map(_is_split, root.iterdir()))
    left_out, first_left_out, found = 0, "", False
    for path in walk(source.path):
        name = path.relative_to(source.path)
        folders = path.relative_to(root).parts[:-1] if root in path.parents else ()
        if path.suffix.lower() not in MEDIA_SUFFIXES or len(folders) <= has_splits:
            left_out += 1
            first_left_out = first_left_out or name.as_posix()
            continue
        split, label, found = folder_split(*folders[1:]) or source.split, folders[0], True
        if has_splits:
            split, label = folder_split(folders[0]) or split_name(folders[0]), folders[1]
        captions, columns = [label.replace("_", " ")], {"class": [label]}
        yield Example(
            name.as_posix(), split, captions=captions, columns=columns, **media_fields(path)
        )
    if not found:
        raise UserError(
            f"{source.path} holds no folder with pictures or videos. Put each class in its own."
        )
    if left_out:
        source.warn(
            f"Files left out, as they are in no class's folder or are no pictures or videos: "
            f"{left_out:,}, the first being {first_left_out}."
        )


def _unwrapped(folder: Path) -> Path:
    """A download or an archive often puts everything in one more folder, such as data/."""
    inner = _subfolders(folder)
    if len(inner) != 1 or inner[0].is_symlink() or _is_split(inner[0]):
        return folder
    holds_media = any(path.suffix.lower() in MEDIA_SUFFIXES for path in inner[0].iterdir())
    return _unwrapped(inner[0]) if _subfolders(inner[0]) and not holds_media else folder


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not hidden(path.name)]


def _is_split(folder: Path) -> bool:
    """A class may be called `train` too. Its folder holds pictures, and a split's holds folders."""
    if not folder_split(folder.name) or not folder.is_dir():
        return False
    return bool(_subfolders(folder))
