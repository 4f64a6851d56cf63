"""Checks examples and writes them as a TFDS dataset, whole or not at all."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import MAX_FRAMES
from vlmo_jax.media.video import STORED_FRAMES
from vlmo_jax.pipeline.datasets import MANIFEST, cores, dataset_folder
from vlmo_jax.pipeline.record import Record

from .beam import write_on_beam
from .example import Example, warn
from .load import load
from .writer import REPORT, Draft, Sizes, Written, writing

NAME = re.compile(r"[a-z][a-z0-9_]*")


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

    `beam` holds the options of a Beam pipeline, which then does the work in place of threads.
    """
    target = dataset_folder(name, data_dir)
    _check_name("dataset", name)
    if max_frames > MAX_FRAMES:
        raise UserError(f"--max_frames must be at most {MAX_FRAMES}.")
    if target.exists() and not (target / MANIFEST).exists():
        raise UserError(f"{target} exists and was not made by vlmo. Remove it, or change --name.")
    if target.exists() and not overwrite:
        raise UserError(f"Dataset {name!r} exists. Choose another --name, or pass --overwrite.")
    total, ranks = _survey(read(), holdout or {}, skip_broken)
    split_of = _holdout_rule(ranks, holdout or {})

    work = partial(load, max_side=max_side, max_frames=max_frames or STORED_FRAMES)
    with writing(name, data_dir) as draft:
        write = partial(_write, draft, work, split_of, skip_broken)
        if beam:
            done = write_on_beam(write, read, total, draft.scratch, beam)
        else:
            done = write(tqdm(read(), f"Preparing {name}", total, False, disable=None))
        written, skipped = {shard.split for shard in done.shards}, done.skipped
        if emptied := [each for each in skipped if each["split"] not in written]:
            raise UserError(f"All of {emptied[0]['split']} is broken. {emptied[0]['problem']}")
        splits = draft.finish(done.shards, max_side, Counter(each["split"] for each in skipped))
        (draft.folder / REPORT).write_text("".join(json.dumps(each) + "\n" for each in skipped))
    trained = set(done.trained)
    if leaked := list(dict.fromkeys(whose for mark, whose in done.held_out if mark in trained)):
        warn(
            f"Pictures or videos that are in train too: {len(leaked):,}, the first being "
            f"{leaked[0]}. They flatter the scores. Remove them from one split."
        )
    return target, splits


def _write(
    draft: Draft,
    work: Callable[[Example], Record | str],
    split_of: Callable[[Example], str],
    skip_broken: bool,
    examples: Iterable[Example],
) -> Written:
    done = Written()

    def records() -> Iterator[tuple[str, Record]]:
        for example, result in _in_parallel(work, examples):
            split = split_of(example)
            if isinstance(result, Record):
                marks = _fingerprints(example, result)
                if split == "train":
                    done.trained += marks
                else:
                    done.held_out += [(mark, f"{result.id!r} in {split}") for mark in marks]
                yield split, result
                continue
            problem = f"{example.origin or example.id}: {result}"
            if example.split != "train" and not skip_broken:
                raise UserError(
                    f"{problem} Scores on a smaller {example.split} split would not be "
                    "comparable. Mend the file, or pass --skip_broken."
                )
            done.skipped.append({"split": split, "id": example.id, "problem": problem})

    done.shards = draft.write(records())
    return done


def _fingerprints(example: Example, record: Record) -> list[int]:
    """A picture is known by its bytes. A clip is too, and by the file that it was cut from."""
    if example.video or len(record.frames) > 2:
        return [_digest(b"".join(record.frames)), *(_digest(bytes(f)) for f in example.files)]
    return [_digest(frame) for frame in record.frames]


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def _check_name(kind: str, name: str) -> None:
    if not NAME.fullmatch(name) or name == "all":  # TFDS reserves "all"
        raise UserError(
            f"{name!r} cannot name a {kind}. Use lower-case letters, digits and _, "
            "starting with a letter, and not 'all'."
        )


def _survey(
    examples: Iterable[Example], holdout: Mapping[str, float], skip_broken: bool
) -> tuple[int, list[int]]:
    """Finds the quick mistakes before any picture is read. Gives the count and the train ranks."""
    sizes: Counter[str] = Counter()
    ranks, missing, blank = set(), [], []
    for example in examples:
        origin = example.origin or example.id
        if example.split not in sizes:
            _check_name(f"split ({origin})", example.split)
        if odd := [text for text in example.texts if not isinstance(text, str)]:
            raise UserError(f"{origin} has {odd[0]!r:.80} in place of a text. Mend or remove it.")
        sizes[example.split] += 1
        if holdout and example.split == "train":
            ranks.add(_rank(example))
        missing += [f"{file} ({origin})" for file in example.files if not os.path.isfile(file)]
        blank += [origin for text in example.texts if not text.strip()]
    if not sizes:
        raise UserError("The source holds no examples. Check the path and the format.")
    for split in holdout:
        _check_name("split", split)
    if taken := sorted(sizes.keys() & holdout.keys()):
        raise UserError(f"The source already has a {taken[0]} split. Leave it out of --holdout.")
    if missing and not skip_broken:
        raise UserError(
            f"Missing files: {len(missing):,}, the first being {missing[0]}. Point --media at "
            "the folder that the paths start from, or pass --skip_broken to go on without them."
        )
    if holdout and not ranks:
        raise UserError(f"--holdout cuts from train, and the splits are: {', '.join(sizes)}.")
    if blank:
        warn(f"Empty texts: {len(blank):,}, the first among those of the file at {blank[0]}.")
    return sizes.total(), sorted(ranks)


def _rank(example: Example) -> int:
    """A place in a shuffled order that depends on nothing but the example's picture."""
    return _digest((example.group or example.id).encode(errors="replace"))


def _holdout_rule(ranks: list[int], holdout: Mapping[str, float]) -> Callable[[Example], str]:
    sizes = [max(1, round(share * len(ranks))) for share in holdout.values()]
    if holdout and sum(sizes) >= len(ranks):
        raise UserError(
            f"--holdout would leave none of the {len(ranks)} training files. A file's captions "
            "and clips stay together."
        )
    bounds = {split: ranks[end] for split, end in zip(holdout, np.cumsum(sizes), strict=True)}

    def split_of(example: Example) -> str:
        held = (split for split, bound in bounds.items() if _rank(example) < bound)
        return next(held, "train") if example.split == "train" else example.split

    return split_of


def _in_parallel(
    work: Callable[[Example], Record | str], examples: Iterable[Example]
) -> Iterator[tuple[Example, Record | str]]:
    """Threads are enough, since Pillow and FFmpeg decode without the interpreter lock."""
    workers, examples = cores(), iter(examples)
    with ThreadPoolExecutor(workers) as pool:
        while chunk := list(islice(examples, 16 * workers)):
            yield from zip(chunk, pool.map(work, chunk), strict=True)
