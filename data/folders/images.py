"""Every picture under a folder, with no text: data for masked image modelling."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import folder_split
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import Video, is_video
from vlmo_jax.storage.folders import walk


def read(source: Source) -> Iterator[Example]:
    for path in walk(source.path) if source.path.is_dir() else [source.path]:
        if path.suffix.lower() in SUFFIXES and path.is_file():
            name = path.relative_to(source.folder)
            yield Example(name.as_posix(), folder_split(*name.parts[:-1]) or source.split, [path])


def media_fields(path: Path) -> dict[str, Any]:
    """The fields of an example that say where its picture or its video is."""
    return {"video": Video(path)} if is_video(path) else {"pictures": [path]}
