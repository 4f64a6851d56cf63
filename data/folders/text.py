"""Plain text with one sample a line, and no pictures: data for masked language modelling."""

from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import shard_split
from vlmo_jax.data.text_files import read_lines, reading


def read(source: Source) -> Iterator[Example]:
    for path in source.files("*.txt"):
        split = (shard_split(path.stem) if source.path.is_dir() else "") or source.split
        with reading(path, "plain text"):
            for number, line in read_lines(path):
                yield Example(f"{path.name}:{number}", split, captions=[line])
