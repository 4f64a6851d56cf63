"""Adds words or objects to a prepared dataset, which is replaced only once the new one is whole."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import MANIFEST, Dataset, Split
from vlmo_jax.pipeline.record import Record
from vlmo_jax.storage.paths import is_remote

from .annotators import Annotator
from .messages import progress, warn
from .swap import writing
from .writer import REPORT, Sizes


def annotate(
    name: str, annotator: Annotator, data_dir: str = "", overwrite: bool = False, only: str = ""
) -> Sizes:
    """`only` names the one split to annotate."""
    folder = Dataset(name, data_dir).folder  # which prepares a rendered one
    stamp = _stamp(folder)  # before the dataset is opened, so that no swap goes unseen
    dataset = Dataset(name, data_dir)
    splits = {split: dataset[split] for split in dataset.manifest["splits"]}
    wanted = _wanted(name, {only: dataset[only]} if only else splits, annotator.field, overwrite)
    max_side = dataset.manifest["max_side"]
    find = annotator.start()
    if max_side and annotator.field == "scene_text":
        warn(
            f"{name} was shrunk to {max_side} px, so OCR will miss small words. "
            "Prepare it without --max_side to let OCR see the original pixels."
        )

    def check_unchanged() -> None:
        if _stamp(folder) != stamp:
            raise UserError(
                f"Another command replaced {name} while it was being annotated, and its result "
                "stands. Run this command again. Pictures that are done will not be read twice."
            )

    path = folder.with_name(f"{annotator.field}-progress.txt")
    with writing(name, data_dir, check_unchanged) as draft, path.open("a", encoding="utf-8") as log:
        known = _read_journal(path)

        def found_in(record: Record) -> Iterator[tuple]:
            for frame in annotator.frames(len(record.frames)):
                picture = record.frames[frame]
                content = annotator.settings.encode() + picture
                key = hashlib.blake2b(content, digest_size=16).hexdigest()
                if key not in known:
                    known[key] = json.dumps(find(open_picture(picture)))
                    print(f"\n{key} {known[key]}", end="", file=log, flush=True)
                yield from (annotator.entry(frame, *each) for each in json.loads(known[key]))

        def annotated(split: str, record: Record) -> tuple[str, Record]:
            if split not in wanted or not record.frames:
                return split, record
            changes: dict[str, Any] = {annotator.field: tuple(found_in(record))}
            return split, replace(record, **changes)

        records = (annotated(split, record) for split in splits for record in splits[split])
        total = sum(map(len, splits.values()))
        try:
            shards = draft.write(progress(records, f"Annotating {name}", "records", total))
        except UserError:
            check_unchanged()  # a shard that was swapped away looks like a damaged one
            raise
        skipped = {split: each.skipped for split, each in splits.items()}
        sizes = draft.finish(shards, max_side, skipped)
        if (folder / REPORT).exists():
            shutil.copy(folder / REPORT, draft.folder)
    path.unlink(missing_ok=True)
    return sizes


def _wanted(name: str, asked: Mapping[str, Split], field: str, overwrite: bool) -> set[str]:
    """The splits to annotate."""
    if not any(split.counts["frames"].any() for split in asked.values()):
        raise UserError(f"{name} holds no pictures, so there is nothing to read.")
    wanted = {key for key, split in asked.items() if overwrite or not split.counts[field].any()}
    if not wanted:
        held = field.replace("_", " ")
        raise UserError(f"{name} already has {held}. Pass --overwrite to replace it.")
    return wanted


def _stamp(folder: Path) -> tuple[int, int] | None:
    """It changes when the dataset is replaced. One in a bucket never is."""
    if is_remote(folder) or not (folder / MANIFEST).exists():
        return None
    status = (folder / MANIFEST).stat()
    return status.st_ino, status.st_mtime_ns


def _read_journal(path: Path) -> dict[str, str]:
    """What was found, as JSON, by a picture's hash. A line that a crash cut short is done again."""
    known = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        key, _, found = line.partition(" ")
        try:
            json.loads(found)
        except ValueError:
            continue
        known[key] = found
    return known
