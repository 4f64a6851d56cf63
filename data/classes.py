"""A folder for each class, as CLASS/FILE or as SPLIT/CLASS/FILE. The class is the caption."""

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
    has_splits = any(map(_is_split, source.path.iterdir()))
    left_out, first_left_out, found = 0, "", False
    for path in walk(source.path):
        name = path.relative_to(source.path)
        folders = name.parts[:-1]
        if path.suffix.lower() not in MEDIA_SUFFIXES or len(folders) <= has_splits:
            left_out += 1
            first_left_out = first_left_out or name.as_posix()
            continue
        split, label, found = source.split, folders[0], True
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


def _is_split(folder: Path) -> bool:
    """A class may be called `train` too. Its folder holds pictures, and a split's holds folders."""
    if not folder_split(folder.name) or not folder.is_dir():
        return False
    return any(path.is_dir() and not hidden(path.name) for path in folder.iterdir())
