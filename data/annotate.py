"""Adds words or objects to a prepared dataset, which is replaced only once the new one is whole."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Record

from .annotators import Annotator
from .example import warn
from .writer import Sizes, writing


def annotate(
    name: str, annotator: Annotator, data_dir: str = "", overwrite: bool = False, only: str = ""
) -> Sizes:
    """`only` names the one split to annotate."""
    dataset, field = Dataset(name, data_dir), annotator.field
    manifest = dataset.manifest
    splits = {split: dataset[split] for split in manifest["splits"]}
    asked = {only: dataset[only]} if only else splits
    if not any(split.counts["frames"].any() for split in asked.values()):
        raise UserError(f"{name} holds no pictures, so there is nothing to read.")
    wanted = {name for name, split in asked.items() if overwrite or not split.counts[field].any()}
    if not wanted:
        held = field.replace("_", " ")
        raise UserError(f"{name} already has {held}. Pass --overwrite to replace it.")
    find = annotator.start()
    if manifest["max_side"] and field == "scene_text":
        warn(
            f"{name} was shrunk to {manifest['max_side']} px, so OCR will miss small words. "
            "Prepare it without --max_side to let OCR see the original pixels."
        )

    journal = dataset.folder.with_name(f"{field}-progress.txt")
    with writing(name, data_dir) as draft, journal.open("a", encoding="utf-8") as progress:
        known = _read_journal(journal)

        def found_in(record: Record) -> Iterator[tuple]:
            for frame in annotator.frames(len(record.frames)):
                picture = record.frames[frame]
                key = hashlib.blake2b(
                    annotator.settings.encode() + picture, digest_size=16
                ).hexdigest()
                if key not in known:
                    known[key] = json.dumps(find(open_picture(picture)))
                    print(f"\n{key} {known[key]}", end="", file=progress, flush=True)
                yield from (annotator.entry(frame, *each) for each in json.loads(known[key]))

        def annotated(split: str, record: Record) -> tuple[str, Record]:
            read = split in wanted and record.frames
            changes: dict[str, Any] = {field: tuple(found_in(record))} if read else {}
            return split, replace(record, **changes)

        records = (annotated(split, record) for split in splits for record in splits[split])
        total = sum(map(len, splits.values()))
        shards = draft.write(tqdm(records, f"Reading {name}", total, disable=None, leave=False))
        skipped = {split: each.skipped for split, each in splits.items()}
        sizes = draft.finish(shards, manifest["max_side"], skipped)
        _keep_other_files(dataset.folder, draft.folder)
    journal.unlink(missing_ok=True)
    return sizes


def _keep_other_files(old: Path, new: Path) -> None:
    """The list of skipped files, and anything of the user's."""
    for path in old.iterdir():
        if not (new / path.name).exists() and ".array_record-" not in path.name:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, new / path.name)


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
