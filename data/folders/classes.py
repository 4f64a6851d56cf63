"""A folder for each class, as CLASS/FILE, SPLIT/CLASS/FILE or CLASS/SPLIT/FILE.

The class is the caption.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.folders.images import media_fields
from vlmo_jax.data.locating import MEDIA_SUFFIXES, composed
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import folder_split, split_name
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.record import encodable_name
from vlmo_jax.storage.folders import hidden, walk

# Names of folders that hold a split's files, and seldom name a class.
NO_CLASS = re.compile(
    r"(jpeg_?)?images?|imgs?|pictures|pics|photos|videos|data|files|all|unknown|unsorted|unlabell?ed",
    re.IGNORECASE,
)


def read(source: Source) -> Iterator[Example]:
    if not source.path.is_dir():
        raise UserError(
            f"{source.path} is a file. Name the folder that holds the classes' folders."
        )
    root = _unwrapped(source.path)
    has_splits = any(map(_is_split, root.iterdir()))
    unsorted = _unsorted(root, has_splits)
    left_out, first_left_out, found = 0, "", False
    for path in walk(source.path):
        name = path.relative_to(source.path)
        folders = path.relative_to(root).parts[:-1] if root in path.parents else ()
        depth = has_splits + (folders[: has_splits + 1] in unsorted)  # of the class's folder
        if path.suffix.lower() not in MEDIA_SUFFIXES or len(folders) <= depth:
            left_out += 1
            first_left_out = first_left_out or name.as_posix()
            continue
        split, found = folder_split(*folders[depth + 1 :]) or source.split, True
        if has_splits:
            split = folder_split(folders[0]) or split_name(folders[0])
        label = encodable_name(composed(folders[depth]))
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
            f"{left_out:,}, the first being {first_left_out}. If a table gives their classes, "
            "use `vlmo prepare table`."
        )


def _unsorted(root: Path, has_splits: bool) -> set[tuple[str, ...]]:
    """The folders that stand where a class would and are none, such as val/images/."""

    def with_media(folder: Path) -> list[str]:
        return [
            inner.name
            for inner in _subfolders(folder)
            if any(path.suffix.lower() in MEDIA_SUFFIXES for path in walk(inner))
        ]

    splits: list[tuple[str, ...]] = [()]
    if has_splits:
        splits = [(folder.name,) for folder in _subfolders(root)]
    names = {split: with_media(root.joinpath(*split)) for split in splits}

    def is_wrapper(split: tuple[str, ...], name: str) -> bool:
        """As in train/images/, and in the train/train/ that unpacking an archive makes."""
        return names[split] == [name] and bool(NO_CLASS.fullmatch(name) or split == (name,))

    def classes_in(split: tuple[str, ...]) -> list[str]:
        wrapper = [name for name in names[split] if is_wrapper(split, name)]
        return with_media(root.joinpath(*split, *wrapper)) if wrapper else names[split]

    training = [split for split in splits if folder_split(*split) == "train"]
    trained = {composed(name) for split in training for name in classes_in(split)}

    def is_no_class(split: tuple[str, ...], name: str) -> bool:
        if len(trained) <= 1:
            return is_wrapper(split, name)
        is_suspect = len(names[split]) == 1 or bool(NO_CLASS.fullmatch(name))
        return is_suspect and composed(name) not in trained

    return {(*split, name) for split in splits for name in names[split] if is_no_class(split, name)}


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
