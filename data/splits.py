"""What the names of folders and shards say about splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from vlmo_jax.data.source import Source
from vlmo_jax.errors import UserError

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {
    "training": "train",
    "restval": "train",
    "validation": "val",
    "valid": "val",
    "dev": "val",
    "testing": "test",
}
FOLDER_SPLITS = (*SPLITS, "eval", "evaluation")  # which may mean val or test, so keep their names
# As in train-00000-of-00002-0a1b2c, cc3m-train-0042 and 00042.
SHARD = re.compile(r"(?P<name>.*?)(?:(?P<of>[-_]\d+-of-\d+.*)|(?:^|[-_.])(?:0\d{2,}|\d{5,}))")
FILLERS = {"set", "data", "split", "images", "videos", "seg", "partial"}
NESTED = ("*/", "*/*/", "*/*/*/")


def split_name(name: str) -> str:
    name = name.strip().lower().replace("-", "_")
    return SPLIT_ALIASES.get(name, name)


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
