"""Plain text with one sample a line, and no pictures: data for masked language modelling."""

from collections.abc import Iterator

from .example import Example, Source, read_lines, reading


def read(source: Source) -> Iterator[Example]:
    for path in source.files("*.txt"):
        with reading(path, "plain text"):
            for number, line in read_lines(path):
                yield Example(f"{path.name}:{number}", source.split, captions=[line])
