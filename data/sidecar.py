"""Pictures and videos whose captions are beside them: NAME.txt by NAME.png, one on each line."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.errors import UserError

from .example import MEDIA_SUFFIXES, Example, Source, read_lines
from .folder import media_fields
from .layout import folder_split, walk, warn_of_unnamed

TEXT_SUFFIXES = (".txt", ".caption")


def read(source: Source) -> Iterator[Example]:
    if not source.path.is_dir():
        raise UserError(f"{source.path} is a file. Name the folder that holds the pictures.")
    texts = defaultdict(list)  # a path without its suffix, to the suffixes that it has
    for path in walk(source.path):
        if path.suffix.lower() in TEXT_SUFFIXES:
            texts[str(path.with_suffix(""))].append(path.suffix)
    unused, folders = set(texts), set()
    for path in walk(source.path):
        if path.suffix.lower() in MEDIA_SUFFIXES:
            stem = str(path) if str(path) in texts else str(path.with_suffix(""))  # as a.png.txt
            unused.discard(stem)
            folders.add(path.parent.relative_to(source.path))
            yield _example(source, path, [Path(stem + suffix) for suffix in texts.get(stem, ())])
    if len(unused) == len(texts):
        raise UserError(
            f"No picture in {source.path} has a .txt file of its name beside it. For pictures "
            "without captions, use `vlmo prepare images`."
        )
    unnamed = sorted(folder for folder in folders if not folder_split(*folder.parts))
    if 0 < len(unnamed) < len(folders):
        warn_of_unnamed(source, unnamed)
    if unused:
        first = min(unused) + texts[min(unused)][0]
        source.warn(f"Text files beside no picture: {len(unused):,}, the first being {first}.")


def _example(source: Source, path: Path, texts: list[Path]) -> Example:
    name = path.relative_to(source.path)
    split = folder_split(*name.parts[:-1]) or source.split
    try:
        captions = [line for text in texts for _, line in read_lines(text)]
    except UserError as error:
        return Example(name.as_posix(), split, problem=str(error), **media_fields(path))
    return Example(name.as_posix(), split, captions=captions or [""], **media_fields(path))
