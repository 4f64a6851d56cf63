"""Writes a prepared dataset again with changed records, and keeps all else that it has."""

import shutil
from collections.abc import Callable, Collection

from vlmo_jax.data.messages import progress
from vlmo_jax.data.writing.holdout import CUT
from vlmo_jax.data.writing.recipe import RECIPE
from vlmo_jax.data.writing.writer import REPORT, Draft, Sizes
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Record

Change = Callable[[str, int, Record], Record]  # of a split's name, a number in it and that record


def rewrite(
    dataset: Dataset, draft: Draft, change: Change, ahead: int = 0, now_read: Collection[str] = ()
) -> Sizes:
    """Other threads change `ahead` records meanwhile. `now_read` are splits that it gives OCR."""
    splits = {name: dataset[name] for name in dataset}

    def changed(place: tuple[str, int]) -> tuple[str, Record]:
        name, number = place
        return name, change(name, number, splits[name][number])

    places = ((name, number) for name, split in splits.items() for number in range(len(split)))
    records, total = read_ahead(changed, places, ahead), sum(map(len, splits.values()))
    shards = draft.write(progress(records, f"Annotating {dataset.name}", "records", total))
    lost = {
        name: {cause: sizes[cause] for cause in ("skipped", "held_out") if cause in sizes}
        for name, sizes in dataset.manifest["splits"].items()
    }
    ocr_done = {*now_read, *(name for name, split in splits.items() if split.ocr_done)}
    sizes = draft.finish(shards, dataset.manifest["max_side"], lost, ocr_done)
    for file in (dataset.folder / name for name in (REPORT, CUT, RECIPE)):
        if file.exists():
            shutil.copy(file, draft.folder)
    return sizes
