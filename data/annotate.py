"""Adds OCR to a prepared dataset. The dataset is replaced only once the new one is whole."""

import hashlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.pictures import open_picture
from vlmo_jax.pipeline.record import Record, Word
from vlmo_jax.pipeline.scene_text import ocr_engine, recognise

from .writer import Sizes, writing

JOURNAL = "ocr-progress.txt"


def annotate(name: str, data_dir: str = "", overwrite: bool = False) -> Sizes:
    dataset = Dataset(name, data_dir)
    manifest = dataset.manifest
    splits = {split: dataset[split] for split in manifest["splits"]}
    if not any(split.counts["frames"].any() for split in splits.values()):
        raise UserError(f"{name} holds no pictures, so there is nothing to read.")
    wanted = {name for name, split in splits.items() if overwrite or not split.has_scene_text}
    if not wanted:
        raise UserError(f"{name} already has scene text. Pass --overwrite to replace it.")
    ocr_engine()
    if manifest["max_side"]:
        print(
            f"warning: {name} was shrunk to {manifest['max_side']} px, so OCR will miss small "
            "words. Prepare it without --max_side to let OCR see the original pixels.",
            file=sys.stderr,
        )

    journal = dataset.folder.with_name(JOURNAL)
    known = _read_journal(journal)
    with writing(name, data_dir) as writer, journal.open("a", encoding="utf-8") as progress:

        def words_in(record: Record) -> tuple[Word, ...]:
            picture = record.frames[0]
            key = hashlib.blake2b(picture, digest_size=16).hexdigest()
            if key not in known:
                known[key] = json.dumps(recognise(open_picture(picture)))
                print(f"\n{key} {known[key]}", end="", file=progress, flush=True)
            return tuple(Word(text, tuple(box)) for text, box in json.loads(known[key]))

        records = ((split, record) for split in splits for record in splits[split])
        total = sum(map(len, splits.values()))
        for split, record in tqdm(records, f"Reading {name}", total, disable=None, leave=False):
            read = split in wanted and record.frames
            writer.add(split, replace(record, scene_text=words_in(record)) if read else record)
        skipped = {split: each.skipped for split, each in splits.items()}
        sizes = writer.finish(manifest["max_side"], skipped)
        for (
            old
        ) in dataset.folder.iterdir():  # the list of skipped files, and anything of the user's
            if not (new := writer.folder / old.name).exists() and ".array_record-" not in old.name:
                (shutil.copytree if old.is_dir() else shutil.copy)(old, new)
    journal.unlink(missing_ok=True)
    return sizes


def _read_journal(path: Path) -> dict[str, str]:
    """The words as JSON, by a picture's hash. A line that a crash cut short is done again."""
    known = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        key, _, words = line.partition(" ")
        try:
            json.loads(words)
        except ValueError:
            continue
        known[key] = words
    return known
