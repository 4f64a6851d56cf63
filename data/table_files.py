"""Which files of a folder are its tables, and the split of each."""

from pathlib import Path

from vlmo_jax.errors import UserError

from .example import Source, split_name
from .headers import Columns
from .layout import SHARD, SPLITS, folder_split, nested_files, shard_split, split_in
from .messages import listed
from .tabular import WORKBOOK_SUFFIXES, read_rows

PATTERNS = ("*.csv", "*.tsv", "*.jsonl", "*.parquet", "*.ndjson", "*.arrow")
WORKBOOKS = tuple(f"*{suffix}" for suffix in WORKBOOK_SUFFIXES)
NO_TABLES = ("dataset_info", "dataset_infos", "dataset_dict", "state")  # Hugging Face's JSON files


def find_tables(source: Source, required: Columns) -> dict[Path, str]:
    """Each table, with the split of its rows that name none."""
    if not source.path.is_dir():
        return {source.path: source.split}
    tables = source.matching(*PATTERNS)
    # A JSON file is often something else. Beside other tables it needs a split's name.
    jsons = [path for path in source.matching("*.json") if path.stem not in NO_TABLES]
    stems = {table.stem for table in tables}
    named = [path for path in jsons if _is_named(path) and path.stem not in stems]
    tables += [path for path in named if not tables or _is_table(path, required)]
    tables = tables or nested_files(source, PATTERNS) or jsons or source.matching(*WORKBOOKS)
    if not tables:
        raise UserError(
            f"{source.path} holds no table: no {', '.join(PATTERNS)} or *.json. For a folder for "
            "each class use `vlmo prepare classes`, and for NAME.txt beside NAME.jpg `sidecar`."
        )
    others = source.matching("*.json", "*.txt", "*.gz", *WORKBOOKS, "*/metadata.*")
    splits = [path for path in others if split_in(str(path.relative_to(source.path)))]
    if left_out := [path.relative_to(source.path) for path in splits if path not in tables]:
        source.warn(f"Named for a split, and not read as a table: {listed(left_out)}.")
    return {path: _split(source, path, tables) for path in sorted(tables)}


def _is_named(path: Path) -> bool:
    return bool(folder_split(path.stem) or (SHARD.fullmatch(path.stem) and split_in(path.stem)))


def _is_table(path: Path, required: Columns) -> bool:
    try:
        return any(read_rows(path, required, {}))
    except UserError:
        return False


def _split(source: Source, path: Path, tables: list[Path]) -> str:
    folders = path.relative_to(source.path).parts[:-1]
    if split := folder_split(*folders):
        return split
    if path.suffix.lower() == ".arrow" and folders:  # `save_to_disk` has a folder for each split
        return split_name(folders[-1])
    if shard := SHARD.fullmatch(path.stem):
        # Beside train-00000-of-00001, extra-00000-of-00001 is a split of its own.
        is_split = shard["of"] and any(split_in(table.stem) for table in tables)
        return shard_split(path.stem) or (split_name(shard["name"]) if is_split else source.split)
    name = split_name(path.stem)
    if name in SPLITS:
        return name
    if path.suffix.lower() == ".json" and _is_named(path):
        return folder_split(path.stem)
    # Several tables are as many splits. JSON files with a split's name do not make one several.
    others = [each for each in tables if each.suffix.lower() != ".json" or not _is_named(each)]
    return name if len(others) > 1 and name != "metadata" else source.split
