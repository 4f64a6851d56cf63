"""What there is to embed, as a stream of items whose pictures are not yet read."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.console import log
from vlmo_jax.data import READERS, Example, Source, brief
from vlmo_jax.data.folders.images import media_fields
from vlmo_jax.data.writing.load import load
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import STORED_FRAMES, VIDEO_SUFFIXES, Video
from vlmo_jax.pipeline.datasets import MANIFEST, Dataset
from vlmo_jax.pipeline.record import Record, encodable, encodable_name
from vlmo_jax.storage.folders import walk


class Item(NamedTuple):
    """A picture, a clip or a text, with its captions."""

    name: str  # for the list of what was skipped
    split: str
    version: Callable[[], str]  # changes when the item does, so that saved work is never stale
    read: Callable[[], Record | str]  # its record, or what is wrong with it
    ocr_done: bool  # whether its record has all the scene text that there is
    files: Sequence[Path] = ()  # that it is read from
    video: Video | None = None  # whose frames its record lacks, so that only a few are decoded


class Items(NamedTuple):
    """A source's items in order, with what is known of them beforehand."""

    stream: Iterable[Item]
    has_texts: bool
    has_visuals: bool = True
    has_splits: bool = True
    columns: Sequence[str] = ()  # of the user's own, to write beside the vectors
    total: int | None = None
    root: Path | None = None  # the folder that ids start from, where a listing found the items
    check_unchanged: Callable[[], None] = lambda: None  # raises if another source took its place


def of_dataset(dataset: Dataset, only: str = "", columns: Sequence[str] = ()) -> Items:
    """Of all its splits, or of the one that `only` names."""
    names = [only] if only else list(dataset.manifest["splits"])
    splits = {name: dataset[name] for name in names}
    written = _modified(dataset.folder / MANIFEST)
    kept = {column for split in splits.values() for column in split.columns}
    if columns and not kept:
        raise UserError(f"{dataset.name} has no columns. `vlmo prepare --columns` keeps them.")
    if absent := [column for column in columns if column not in kept]:
        raise unknown(f"column of {dataset.name}:", absent[0], kept)

    def stream() -> Iterator[Item]:
        for name, split in splits.items():
            for number in range(len(split)):
                place = f"{split.name}, record {number}"
                version = partial(str, (place, written))
                read = partial(split.__getitem__, number)
                yield Item(place, name, version, read, ocr_done=split.ocr_done)

    def any_have(field: str) -> bool:
        return any(split.counts[field].any() for split in splits.values())

    total = sum(map(len, splits.values()))
    has = any_have("captions"), any_have("frames")
    unchanged = dataset.check_unchanged
    return Items(stream(), *has, columns=columns, total=total, check_unchanged=unchanged)


def is_media(file: Path) -> bool:
    return file.suffix.lower() in (*SUFFIXES, *VIDEO_SUFFIXES)


def of_folder(path: Path) -> Items:
    """The pictures and videos under a folder, named from it, or one such file."""
    root = path if path.is_dir() else path.parent
    # It is listed at once, so that a drive that goes later cannot pass for an empty folder.
    names: list[str] = []
    others: list[str] = []
    for file in walk(path, lenient=True) if path.is_dir() else [path]:
        is_item = is_media(file) or not os.path.isfile(file)
        (names if is_item else others).append(file.relative_to(root).as_posix())
    if others and is_leader():
        log.warning(
            f"Files left out, as they are no pictures or videos that we read: {len(others):,}, the "
            f"first being {brief(others[0])}. For captions beside pictures, give --format."
        )

    def item(name: str) -> Item:
        file = root / name
        if os.path.isfile(file):
            fields = media_fields(file)
        elif os.path.isdir(file):
            fields = {"problem": "It is a folder that may not be listed."}
        else:  # reading a pipe would wait for ever
            fields = {"problem": "It is gone, a broken link, or not a plain file."}
        return _from_example(Example(name, "", **fields), file)

    return Items(map(item, names), has_texts=False, has_splits=False, total=len(names), root=root)


def of_reader(format: str, source: Source, only: str = "") -> Items:
    """Of a source in one of the formats of `vlmo prepare`."""
    examples = READERS[format](source)

    def stream() -> Iterator[Item]:
        splits = set()
        for example in examples:
            splits.add(example.split)
            if not only or example.split == only:
                yield _from_example(example, source.path)
        if only and splits and only not in splits:
            raise UserError(f"{source.path} has no {only} split, but: {', '.join(sorted(splits))}.")

    root = source.path if source.path.is_dir() else None
    visuals, columns = format != "text", source.kept_columns
    return Items(stream(), has_texts=True, has_visuals=visuals, columns=columns, root=root)


def _from_example(example: Example, home: Path) -> Item:
    """It is read as `vlmo prepare` reads it. `home` is the file or folder that it came from."""
    # Boxes of words and objects are placed by the stored frames, so such a clip needs those.
    video = None if example.scene_text or example.objects else example.video
    to_load = replace(example, video=None) if video else example
    read = partial(_load_every_row, to_load)
    name, version = encodable_name(example.id), partial(_version, example)
    files = example.files or [home]
    return Item(name, example.split, version, read, bool(example.scene_text), files, video)


def _load_every_row(example: Example) -> Record | str:
    """A dataset drops a row that has no caption. Here it stays, since its columns are its own."""
    record = load(example, max_side=0, max_frames=STORED_FRAMES)
    if isinstance(record, str) or not example.columns:
        return record
    captions = tuple(encodable(caption).strip() for caption in example.captions)
    columns = {name: tuple(map(encodable, cells)) for name, cells in example.columns.items()}
    return replace(record, captions=captions, columns=columns)


def _version(example: Example) -> str:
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
