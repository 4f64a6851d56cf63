"""What the names of folders and shards say about splits, and the files under a folder."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from vlmo_jax.errors import UserError

from .example import Source, hidden, split_name
from .messages import listed

SPLITS = ("train", "val", "test")
FOLDER_SPLITS = (*SPLITS, "eval", "evaluation")  # which may mean val or test, so keep their names
# As in train-00000-of-00002-0a1b2c, cc3m-train-0042 and 00042.
SHARD = re.compile(r"(?P<name>.*?)(?:(?P<of>[-_]\d+-of-\d+.*)|(?:^|[-_.])(?:0\d{2,}|\d{5,}))")
FILLERS = {"set", "data", "split", "images", "videos", "seg", "partial"}
NESTED = ("*/", "*/*/", "*/*/*/")


def _words(name: str) -> list[str]:
    return [split_name(word) for word in re.findall("[A-Za-z]+", name)]


def split_in(name: str) -> str:
    """The split that a file's name mentions, if it mentions exactly one."""
    splits = set(_words(name)).intersection(SPLITS)
    return splits.pop() if len(splits) == 1 else ""


def folder_split(*names: str) -> str:
    """The split of the first folder that is named for one: `val2017` is, `test_tube` is not."""
    for name in names:
        words = [word for word in _words(name) if word not in FILLERS]
        if len(words) == 1 and words[0] in FOLDER_SPLITS:
            return words[0]
    return ""


def shard_split(stem: str) -> str:
    """The split in a shard's name. Hugging Face puts all of it first: test_hard-00000-of-00002."""
    shard = SHARD.fullmatch(stem)
    if shard and shard["of"] and folder_split(*_words(shard["name"])[:1]):
        return split_name(shard["name"])
    return split_in(stem) or folder_split(stem)


def warn_of_unnamed(source: Source, names: Sequence[object]) -> None:
    """Beside files with a split's name, those with none may be a split that we do not know."""
    source.warn(
        f"Other files are named for a split. These are not, and go to {source.split}: "
        f"{listed(names)}. If that is wrong, move them to a folder named val or test."
    )


def nested_files(source: Source, patterns: Sequence[str]) -> list[Path]:
    """The matches up to three folders below the source, as a download keeps them in `data/`."""
    levels = (source.matching(*(folders + each for each in patterns)) for folders in NESTED)
    files = [file for level in levels for file in level]
    subsets: dict[str, Path] = {}
    for file in files:
        folders = file.relative_to(source.path).parts[:-1]
        inside = next((n for n, name in enumerate(folders) if folder_split(name)), len(folders))
        split = folder_split(*folders) or shard_split(file.stem)
        subset = source.path.joinpath(*folders[:inside])
        if split and subsets.setdefault(split, subset) != subset:
            raise UserError(
                f"{subsets[split]} and {subset} each hold a {split} split, as the subsets of a "
                "download do. Name one of them as the SOURCE."
            )
    return files


def walk(
    folder: Path, follow_links: bool = True, above: tuple[Path, ...] = (), lenient: bool = False
) -> Iterator[Path]:
    """The files under a folder that are not hidden, in order. It lists one folder at a time.

    With `lenient`, a subfolder that may not be listed is given in place of its files.
    """
    real = folder.resolve()
    if real in above:  # a link that leads back
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((e.name, e.is_dir(follow_symlinks=follow_links)) for e in listing)
    except PermissionError:
        if not (lenient and above):
            raise
        yield folder
        return
    for name, is_folder in entries:
        if hidden(name):
            continue
        if is_folder:
            yield from walk(folder / name, follow_links, (*above, real), lenient)
        else:
            yield folder / name
