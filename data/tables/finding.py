"""Which files of a folder are its tables, and the split of each."""

from pathlib import Path

from vlmo_jax.data.messages import listed
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import (
    SHARD,
    SPLITS,
    folder_split,
    nested_files,
    shard_split,
    split_in,
    split_name,
)
from vlmo_jax.data.tables.headers import Columns
from vlmo_jax.data.tables.rows import WORKBOOK_SUFFIXES, read_rows
from vlmo_jax.errors import UserError

PATTERNS = ("*.csv", "*.tsv", "*.jsonl", "*.parquet", "*.ndjson", "*.arrow")
WORKBOOKS = tuple(f"*{suffix}" for suffix in WORKBOOK_SUFFIXES)
NO_TABLES = ("dataset_info", "dataset_infos", "dataset_dict", "state")  # Hugging Face's JSON files
LOOKED_INTO = 2**25  # bytes of a JSON file; loading a larger one for a warning would take too long


def find_tables(source: Source, required: Columns) -> dict[Path, str]:
    """Each table, with the split of its rows that name none."""
    if not source.path.is_dir():
        return {source.path: source.split}
    tables = source.matching(*PATTERNS)
    # A JSON file is often something else. Beside other tables it needs a split's name.
    jsons = [path for path in source.matching("*.json") if path.stem not in NO_TABLES]
    stems = {table.stem for table in tables}
    named = [path for path in jsons if _is_named(path) and path.stem not in stems]
    tables += [path for path in named if not tables or is_table(path, required)]
    tables += _other_splits_below(source, tables, required)
    tables = tables or nested_files(source, PATTERNS) or jsons or source.matching(*WORKBOOKS)
    # Hugging Face keeps the results of `map` and `filter` beside a dataset's own files.
    tables = [path for path in tables if not path.match("cache-*.arrow")]
    if not tables:
        raise UserError(
            f"{source.path} holds no table: no {', '.join(PATTERNS)} or *.json. For a folder for "
            "each class use `vlmo prepare classes`, and for NAME.txt beside NAME.jpg `sidecar`."
        )
    _warn_of_others(source, set(tables), required)
    return _splits(source, tables)


def _other_splits_below(source: Source, tables: list[Path], required: Columns) -> list[Path]:
    """Such as test/captions.csv beside train.csv. A table with no split's name may cover those."""
    above = {split_in(table.stem) for table in tables}
    if not tables or "" in above:
        return []
    below = source.matching(*(f"*/{pattern}" for pattern in PATTERNS))
    new = (path for path in below if folder_split(path.parent.name) not in ("", *above))
    return [path for path in new if is_table(path, required)]


def _warn_of_others(source: Source, tables: set[Path], required: Columns) -> None:
    below = ("*/*.csv", "*/*.jsonl", "*/*.parquet")
    found = source.matching("*.json", "*.txt", "*.gz", *WORKBOOKS, *below)
    others = [path.relative_to(source.path) for path in found if path not in tables]
    if named := [name for name in others if split_in(str(name))]:
        source.warn(f"Named for a split, and not read as a table: {listed(named)}.")
    jsons = (name for name in others if name.suffix.lower() == ".json" and not split_in(str(name)))
    paths = (source.path / name for name in jsons)
    small = (path for path in paths if path.is_file() and path.stat().st_size < LOOKED_INTO)
    if unread := [path.name for path in small if is_table(path, required)]:
        source.warn(f"Tables left out: {listed(unread)}. To read one, end its name with .jsonl.")


def _is_named(path: Path) -> bool:
    return bool(folder_split(path.stem) or (SHARD.fullmatch(path.stem) and split_in(path.stem)))


def is_table(path: Path, required: Columns) -> bool:
    try:
        return any(read_rows(path, required, {}))
    except (UserError, PermissionError):
        return False


def _splits(source: Source, tables: list[Path]) -> dict[Path, str]:
    mentioned = {split_in(table.stem) for table in tables} - {""}
    # The folders that hold a folder for each split, as default/ does in default/train/0.parquet.
    above_splits = {
        source.path / folder.parent
        for table in tables
        for folder in table.relative_to(source.path).parents
        if folder_split(folder.name) == "train"
    }
    # Several tables are as many splits. JSON files with a split's name do not make one several.
    several = sum(each.suffix.lower() != ".json" or not _is_named(each) for each in tables) > 1

    def split_of(path: Path) -> str:
        folders, suffix = path.relative_to(source.path).parts[:-1], path.suffix.lower()
        if split := folder_split(*folders):
            return split
        # Beside train/, test_hard/ is a split of its own. So is each folder of `save_to_disk`.
        for depth, folder in enumerate(folders):
            if source.path.joinpath(*folders[:depth]) in above_splits:
                return split_name(folder)
        if folders and suffix == ".arrow" and path.stem.startswith("data-"):
            return split_name(folders[-1])
        if shard := SHARD.fullmatch(path.stem):
            # Beside train-00000-of-00001, extra-00000-of-00001 is a split of its own.
            is_split = shard["name"] and ("train" in mentioned or (shard["of"] and mentioned))
            own = split_name(shard["name"]) if is_split else source.split
            return shard_split(path.stem) or own
        # Hugging Face's cache, and its older downloads, have names such as mnist-test.arrow.
        name = split_name(path.stem)
        last = split_name(path.stem.rpartition("-")[2]) if folders or suffix == ".arrow" else name
        if last in SPLITS:
            return last
        if suffix == ".json" and _is_named(path):
            return folder_split(path.stem)
        return name if several and name != "metadata" else source.split

    return {path: split_of(path) for path in sorted(tables)}
