"""What there is to embed, as a stream of items whose pictures are not yet read."""

import importlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import STORED_FRAMES, VIDEO_SUFFIXES
from vlmo_jax.pipeline.datasets import MANIFEST, Dataset
from vlmo_jax.pipeline.record import Record


class Item(NamedTuple):
    """A picture, a clip or a text, with its captions."""

    name: str  # for the list of what was skipped
    split: str
    version: Callable[[], str]  # changes when the item does, so that saved work is never stale
    read: Callable[[], Record | str]  # its record, or what is wrong with it
    ocr_done: bool  # whether its record has all the scene text that there is


class Items(NamedTuple):
    """A source's items in order, with what is known of them beforehand."""

    stream: Iterable[Item]
    has_texts: bool
    has_visuals: bool = True
    has_splits: bool = True
    total: int | None = None


def of_dataset(dataset: Dataset, only: str = "") -> Items:
    """Of all its splits, or of the one that `only` names."""
    names = [only] if only else list(dataset.manifest["splits"])
    splits = {name: dataset[name] for name in names}
    written = _modified(dataset.folder / MANIFEST)

    def stream() -> Iterator[Item]:
        for name, split in splits.items():
            for number in range(len(split)):
                place = f"{split.name}, record {number}"
                version = partial(str, (place, written))
                read = partial(split.__getitem__, number)
                yield Item(place, name, version, read, ocr_done=split.has_scene_text)

    def any_have(field: str) -> bool:
        return any(split.counts[field].any() for split in splits.values())

    total = sum(map(len, splits.values()))
    return Items(stream(), any_have("captions"), any_have("frames"), total=total)


def is_media(file: Path) -> bool:
    return file.suffix.lower() in (*SUFFIXES, *VIDEO_SUFFIXES)


def of_folder(path: Path, warn: Callable[[str], None]) -> Items:
    """The pictures and videos under a folder, named from it, or one such file."""
    layout, folder, example = map(_data, ["layout", "folder", "example"])
    root = path if path.is_dir() else path.parent

    def examples() -> Iterator[Any]:
        others, first = 0, ""
        for file in layout.walk(path, lenient=True) if path.is_dir() else [path]:
            name = file.relative_to(root).as_posix()
            if os.path.isdir(file):  # such as a drive's lost+found
                yield example.Example(name, "", problem="It is a folder that may not be listed.")
            elif not is_media(file):
                others, first = others + 1, first or name
            elif os.path.isfile(file):
                yield example.Example(name, "", **folder.media_fields(file))
            else:  # reading a pipe would wait for ever
                yield example.Example(name, "", problem="It is a broken link, or not a plain file.")
        if others:
            warn(
                f"Files left out, as they are no pictures or videos that we read: {others:,}, the "
                f"first being {first}. For captions beside pictures, give --format."
            )

    return Items(map(_from_example, examples()), has_texts=False, has_splits=False)


def of_reader(format: str, source: Any, only: str = "") -> Items:
    """Of a `vlmo_jax.data.Source`, in one of the formats of `vlmo prepare`."""
    examples = importlib.import_module("vlmo_jax.data").READERS[format](source)

    def stream() -> Iterator[Item]:
        splits = set()
        for example in examples:
            splits.add(example.split)
            if not only or example.split == only:
                yield _from_example(example)
        if only and splits and only not in splits:
            raise UserError(f"{source.path} has no {only} split, but: {', '.join(sorted(splits))}.")

    return Items(stream(), has_texts=True, has_visuals=format != "text")


def _data(name: str) -> Any:
    """`data/` is installed inside the package, and is found by name."""
    return importlib.import_module(f"vlmo_jax.data.{name}")


def _from_example(example: Any) -> Item:
    """It is read as `vlmo prepare` reads it, so a source and its dataset give the same vectors."""
    load = _data("load").load
    read = partial(load, example, max_side=0, max_frames=STORED_FRAMES, check=False)
    version = partial(_version, example)
    return Item(example.id, example.split, version, read, ocr_done=bool(example.scene_text))


def _version(example: Any) -> str:
    video = example.video
    media = [video.file] if video else example.pictures
    described = replace(example, pictures=(), video=None, origin="")
    return repr((described, video and (video.start, video.end), list(map(_stamp, media))))


def _stamp(media: Any) -> tuple:
    """A file is known by its size and time, and what lies inside a table or a tar by its bytes."""
    try:
        if not callable(media):
            status = Path(media).stat()
            return status.st_size, status.st_mtime_ns
        content = media()
        if not isinstance(content, bytes):
            with content as file:
                content = file.read()
        return len(content), zlib.crc32(content)
    except (OSError, UserError):  # reading it will say why
        return ()


def _modified(file: Path) -> float:
    status: Any = file.stat()
    return status.st_mtime_ns if isinstance(file, Path) else status.mtime  # in a bucket
