"""Every picture under a folder, with no text: data for masked image modelling."""

from collections.abc import Iterator

from vlmo_jax.media.pictures import SUFFIXES

from .example import Example, Source


def read(source: Source) -> Iterator[Example]:
    for path in source.files("**/*"):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            yield Example(path.relative_to(source.folder).as_posix(), source.split, [path])
