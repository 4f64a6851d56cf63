"""Adds words or objects to a prepared dataset, which is replaced only once the new one is whole."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmo_jax.console import log
from vlmo_jax.data.annotating.annotators import Annotator
from vlmo_jax.data.opening import open_dataset
from vlmo_jax.data.writing.rewriting import rewrite
from vlmo_jax.data.writing.swap import writing
from vlmo_jax.data.writing.writer import Sizes
from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Record


def annotate(
    name: str, annotator: Annotator, data_dir: str = "", overwrite: bool = False, only: str = ""
) -> Sizes:
    """`only` names the one split to annotate."""
    dataset = open_dataset(name, data_dir)
    folder = dataset.folder
    splits = {split: dataset[split] for split in dataset.manifest["splits"]}
    wanted = _wanted(name, {only: dataset[only]} if only else splits, annotator.field, overwrite)
    max_side = dataset.manifest["max_side"]
    find = annotator.start()
    if max_side and annotator.field == "scene_text":
        log.warning(
            f"{name} was shrunk to {max_side} px, so OCR will miss small words. "
            "Prepare it without --max_side to let OCR see the original pixels."
        )

    path = folder.with_name(f"{annotator.field}-progress.txt")
    with (
        writing(name, data_dir, dataset.check_unchanged) as draft,
        path.open("ab", buffering=0) as journal,  # each write is one call, so threads may share it
    ):
        known = _read_journal(path)

        def found_in(record: Record) -> Iterator[tuple]:
            for frame in annotator.frames(len(record.frames)):
                picture = record.frames[frame]
                content = annotator.settings.encode() + picture
                key = hashlib.blake2b(content, digest_size=16).hexdigest()
                if key not in known:
                    known[key] = json.dumps(find(open_picture(picture)))
                    journal.write(f"\n{key} {known[key]}".encode())
                yield from (annotator.entry(frame, *each) for each in json.loads(known[key]))

        def annotated(split: str, number: int, record: Record) -> Record:
            if split not in wanted or not record.frames:
                return record
            changes: dict[str, Any] = {annotator.field: tuple(found_in(record))}
            return replace(record, **changes)

        now_read = wanted if annotator.field == "scene_text" else ()
        sizes = rewrite(dataset, draft, annotated, annotator.ahead, now_read)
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


def _read_journal(path: Path) -> dict[str, str]:
    """What was found, as JSON, by a picture's hash. A line that a crash cut short is done again."""
    known = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        key, _, found = line.partition(" ")
        try:
            json.loads(found)
        except ValueError:
            continue
        known[key] = found
    return known
