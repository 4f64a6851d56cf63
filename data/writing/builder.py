"""Checks examples and writes them as a TFDS dataset, whole or not at all."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from vlmo_jax.console import log
from vlmo_jax.data.example import Example
from vlmo_jax.data.locating import DRIVE
from vlmo_jax.data.messages import brief, listed, progress, quoted
from vlmo_jax.data.writing.beam import write_on_beam
from vlmo_jax.data.writing.checking import Checked, checked
from vlmo_jax.data.writing.holdout import Holdout, Ranked
from vlmo_jax.data.writing.recipe import RECIPE, Recipe, signature
from vlmo_jax.data.writing.swap import writing
from vlmo_jax.data.writing.writer import REPORT, Draft, Shard, Sizes, Written
from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import MAX_FRAMES
from vlmo_jax.media.video import STORED_FRAMES
from vlmo_jax.parallel import cores, read_ahead
from vlmo_jax.pipeline.datasets import MANIFEST, dataset_folder
from vlmo_jax.pipeline.record import Record, example_proto

NAME = re.compile(r"[a-z][a-z0-9_]{0,99}")


class DatasetExistsError(UserError):
    """A dataset of ours has the name, and replacing it was not asked for."""


def build(
    read: Callable[[], Iterable[Example]],
    name: str,
    data_dir: str = "",
    holdout: Mapping[str, float] | None = None,
    max_side: int = 0,
    skip_broken: bool = False,
    overwrite: bool = False,
    max_frames: int = 0,
    beam: str = "",
) -> tuple[Path, Sizes]:
    """Returns the folder and each split's sizes. `read` is called twice, to hold no list.

    Examples with no split are for train, unless others have one.
    `beam` holds the options of a Beam pipeline, which then does the work in place of threads.
    """
    target = dataset_folder(name, data_dir)
    _check_name("dataset", name)
    if max_frames > MAX_FRAMES:
        raise UserError(f"--max_frames must be at most {MAX_FRAMES}.")
    check_target = partial(_check_target, target, name, overwrite)
    check_target()
    examples = progress(read(), f"Checking {name}", "examples")
    total, ranked = _survey(examples, holdout or {}, skip_broken)
    cut = Holdout(holdout, ranked.ranks, target, ranked.links) if holdout else None

    def in_splits() -> Iterator[Example]:
        return (each if each.split else replace(each, split="train") for each in read())

    work = partial(checked, max_side=max_side, max_frames=max_frames or STORED_FRAMES)
    with writing(name, data_dir, check_target) as draft:
        split_of = cut.split_of if cut else attrgetter("split")
        write = partial(_write, draft, work, split_of, skip_broken)
        if beam:
            done = write_on_beam(write, in_splits, total, draft.scratch, beam)
        else:
            done = write(progress(in_splits(), f"Preparing {name}", "examples", total))
        written = {shard.split for shard in done.shards}
        for each in done.skipped:
            if each["split"] not in written:
                raise UserError(f"All of {each['split']} is broken. {each['problem']}")
        skipped = Counter(each["split"] for each in done.skipped)
        lost = {split: {"skipped": skipped[split]} for split in written}
        shards, leaked = _without_leaks(draft, done)
        if leaked:
            lost["train"]["held_out"] = len(leaked)
        splits = draft.finish(shards, max_side, lost)
        if cut:
            cut.save(draft.folder)
        recipe = Recipe(holdout or {}, max_side, max_frames)
        (draft.folder / RECIPE).write_text(recipe.digest(done.signatures))
        with (draft.folder / REPORT).open("w") as report:
            report.writelines(json.dumps(each) + "\n" for each in done.skipped + leaked)
    return target, splits


def _check_target(target: Path, name: str, overwrite: bool) -> None:
    if target.exists() and not (target / MANIFEST).exists():
        raise UserError(f"{target} exists and was not made by vlmo. Choose another --name.")
    if target.exists() and not overwrite:
        raise DatasetExistsError(
            f"Dataset {name!r} exists, and may hold other data. Choose another name, or replace it "
            "with --overwrite, which in Python is overwrite=True."
        )


def _check_name(kind: str, name: str) -> None:
    if not NAME.fullmatch(name) or name == "all":  # TFDS reserves "all"
        raise UserError(
            f"{quoted(name)} cannot name a {kind}. Use up to 100 lower-case letters, digits and _, "
            "starting with a letter, and not 'all'."
        )


def _survey(
    examples: Iterable[Example], holdout: Mapping[str, float], skip_broken: bool
) -> tuple[int, Ranked]:
    """Finds the quick mistakes before any picture is decoded. Gives the count and train's ranks."""
    for split in holdout:
        _check_name("split", split)
    sizes: Counter[str] = Counter()
    ranked = Ranked()
    missing = blank = 0
    first_missing = first_blank = first_unnamed = ""
    for example in examples:
        origin = example.origin or example.id
        if not example.split:
            first_unnamed = first_unnamed or origin
        elif example.split not in sizes:
            _check_name(f"split ({origin})", example.split)
        sizes[example.split] += 1
        if holdout and example.split in ("train", ""):
            ranked.add(example)
        for text in example.texts:
            if not isinstance(text, str):
                raise UserError(f"{origin} has {text!r:.80} in place of a text. Mend or remove it.")
            if not text.strip():
                blank += 1
                first_blank = first_blank or brief(origin, 300)
        for file in (*example.files, *example.query_pictures):
            if isinstance(file, Path) and not os.path.isfile(file):
                missing += 1
                first_missing = first_missing or _absence(file, origin)
    if not sizes:
        raise UserError("The source holds no examples. Check the path and the format.")
    if "" in sizes and len(sizes) > 1:
        raise UserError(
            f"Examples with no split: {sizes['']:,}, the first being {brief(first_unnamed, 300)}. "
            f"The others are in {listed([split for split in sizes if split])}. Give these a split "
            "too, or name theirs with --split."
        )
    if taken := sorted(sizes.keys() & holdout.keys()):
        raise UserError(f"The source already has a {taken[0]} split. Leave it out of --holdout.")
    if missing and not skip_broken:
        raise UserError(
            f"Missing files: {missing:,}, the first being {first_missing} Point --media at "
            "the folder that holds the files, or pass --skip_broken to go on without them."
        )
    if holdout and not ranked.ranks:
        raise UserError(f"--holdout cuts from train, and the splits are: {', '.join(sizes)}.")
    if blank:
        log.warning(f"Empty texts: {blank:,}, the first among those of the file at {first_blank}.")
    return sizes.total(), ranked


def _absence(file: Path, origin: str) -> str:
    elsewhere = " It is a path on another machine." if DRIVE.match(str(file)) else ""
    return f"{brief(str(file), 300)} ({origin}).{elsewhere}"


def _write(
    draft: Draft,
    work: Callable[[Example], Checked],
    split_of: Callable[[Example], str],
    skip_broken: bool,
    examples: Iterable[Example],
) -> Written:
    # Loading TFDS swaps `__import__` for the whole process, which breaks imports on other threads.
    example_proto()
    done = Written()

    def records() -> Iterator[tuple[str, Record]]:
        worked = read_ahead(lambda x: (x, signature(x), work(x)), examples, 16 * cores())
        for example, its_signature, (record, sights, problems) in worked:
            done.signatures.append(its_signature)
            split = split_of(example)
            for cause in problems:
                problem = brief(f"{example.origin or example.id}: {cause}", 600)
                if example.split != "train" and not skip_broken:
                    raise UserError(
                        f"{problem} Scores on a smaller {example.split} split would not be "
                        "comparable. Mend the file, or pass --skip_broken."
                    )
                done.skipped.append({"split": split, "id": brief(example.id), "problem": problem})
            if record:
                done.sights.add(split, record.id, sights)
                yield split, record

    done.shards = draft.write(records())
    return done


def _without_leaks(draft: Draft, done: Written) -> tuple[list[Shard], list[dict[str, str]]]:
    """The shards, less what train shares with a held-out split, and the report's lines on that."""
    same, near = done.sights.leaks()
    if same and len(same) == len(done.sights.counts):
        raise UserError(
            f"Every picture of train is in another split too, the first as {same[0]}. Give each "
            "picture one split, or remove the splits and pass --holdout."
        )
    if near:
        log.warning(
            f"Clips of train from a video that another split has a clip of: {len(near):,}, the "
            f"first beside {near[min(near)]}. If they look alike, they flatter the scores."
        )
    shards, report, first = [], [], 0
    for shard in done.shards:
        length = shard.length if shard.split == "train" else 0
        leaked = {n: same[first + n] for n in range(length) if first + n in same}
        first += length
        kept, ids = draft.drop(shard, leaked) if leaked else ([shard], [])
        shards += kept
        report += [
            {"split": "train", "id": brief(id), "problem": f"It is held out, as {whose}."}
            for id, whose in zip(ids, leaked.values(), strict=True)
        ]
    return shards, report
