"""Pictures and videos whose captions are beside them: NAME.txt by NAME.png, one on each line."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.folders.images import media_fields
from vlmo_jax.data.locating import MEDIA_SUFFIXES, composed
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import folder_split
from vlmo_jax.data.text_files import read_lines
from vlmo_jax.errors import UserError
from vlmo_jax.storage.folders import walk

TEXT_SUFFIXES = (".txt", ".caption")


def read(source: Source) -> Iterator[Example]:
    if not source.path.is_dir():
        raise UserError(f"{source.path} is a file. Name the folder that holds the pictures.")
    texts = defaultdict(list)  # the text files, by their paths without the suffix
    for path in walk(source.path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            texts[composed(str(path.with_suffix("")))].append(str(path))
    unused = set(texts)
    for path in walk(source.path):
        if path.suffix.lower() in MEDIA_SUFFIXES:
            whole = composed(str(path))  # as a.png.txt has it
            stem = whole if whole in texts else composed(str(path.with_suffix("")))
            unused.discard(stem)
            yield _example(source, path, list(map(Path, texts.get(stem, ()))))
    if len(unused) == len(texts):
        raise UserError(
            f"No picture in {source.path} has a .txt file of its name beside it. For pictures "
            "without captions, use `vlmo prepare images`."
        )
    if unused:
        first = texts[min(unused)][0]
        source.warn(f"Text files beside no picture: {len(unused):,}, the first being {first}.")


def _example(source: Source, path: Path, texts: list[Path]) -> Example:
    name = path.relative_to(source.path)
    split = folder_split(*name.parts[:-1]) or source.split
    try:
        captions = [line for text in texts for _, line in read_lines(text)]
    except UserError as error:
        return Example(name.as_posix(), split, problem=str(error), **media_fields(path))
    return Example(name.as_posix(), split, captions=captions or [""], **media_fields(path))
