"""`vlmo_jax.mine`: hard negative captions from a whole split, into a column of its dataset."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from numbers import Real

import numpy as np

from vlmo_jax.console import log
from vlmo_jax.data import open_dataset, split_name
from vlmo_jax.data.messages import quoted
from vlmo_jax.data.writing.rewriting import rewrite
from vlmo_jax.data.writing.swap import writing
from vlmo_jax.embedding.negatives import NONE, ceilings_of, hardest
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.exam import Exam, lacks
from vlmo_jax.inference.model import LoadedModel, PathLike, load
from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.pipeline.datasets import Dataset, Split
from vlmo_jax.pipeline.record import Record

MOST_NEGATIVES = 16  # of a picture; one with more captions repeats them
SHOWN = 3  # examples, by which a user can judge the margin


def mine(
    model: LoadedModel | PathLike,
    data: Dataset | str,
    split: str = "train",
    *,
    column: str = "hard_negative",
    margin: float = 1.0,
    overwrite: bool = False,
    data_dir: PathLike = "",
) -> Dataset:
    """Gives each caption a hard negative, in a new column, and returns the changed dataset.

    A negative is the caption of another picture of the same split, which the model scores high
    for this one. So that it is not right for this one too, it has to score less than all of the
    picture's own captions, by `margin` in the model's logits. Training reads the column that
    `negatives.column` names. `overwrite` lets it replace a column of that name.
    """
    if not isinstance(margin, Real) or not 0 <= margin < math.inf:
        raise UserError(f"margin must be a number of 0 or more, and not {margin!r}.")
    if not isinstance(column, str) or not column.strip():
        raise UserError("column must be a name, such as hard_negative.")
    dataset = _opened(data, os.fspath(data_dir))
    split = split if split in dataset else split_name(split)
    _check(dataset[split], column, overwrite)

    # The draft comes first, so that a dataset that cannot be replaced fails before the work.
    with writing(dataset.name, dataset.data_dir, dataset.check_unchanged) as draft:
        loaded = model if isinstance(model, LoadedModel) else load(model)
        exam = Exam(loaded._run, dataset[split], run_ocr=True)
        negatives = _find(exam, margin)
        if not any(negatives):
            raise UserError(
                f"No picture of {exam.split.name} has a caption of another that scores {margin:g} "
                "below its own, so nothing was changed. Lower the margin, or use a better model."
            )

        def with_negatives(name: str, number: int, record: Record) -> Record:
            if name != split:
                return record
            cells = islice(cycle(negatives[number] or [""]), len(record.captions) or 1)
            return replace(record, columns={**record.columns, column: tuple(cells)})

        rewrite(dataset, draft, with_negatives)
        summary = _describe(exam, negatives)
    log.info(summary)
    return Dataset(dataset.name, dataset.data_dir)


def _opened(data: Dataset | str, data_dir: str) -> Dataset:
    if isinstance(data, Dataset):  # opened anew, since an earlier call may have replaced it
        return Dataset(data.name, data.data_dir)
    if not isinstance(data, str):
        raise UserError(
            "mine takes a model, and then a dataset from `vlmo_jax.prepare` or its name, not "
            f"{type(data).__name__}."
        )
    return open_dataset(data, data_dir)


def _check(split: Split, column: str, overwrite: bool) -> None:
    if lacking := lacks(split, ""):
        raise UserError(f"Mining needs pictures with captions, and {split.name} has no {lacking}.")
    if not split.counts["captions"].any():
        raise UserError(f"Mining finds wrong captions, and {split.name} has no captions.")
    if column in split.columns and not overwrite:
        raise UserError(
            f"{split.name} already has the column {column!r}. Choose another --column, or pass "
            "--overwrite to replace it."
        )


def _find(exam: Exam, margin: float) -> list[list[str]]:
    """Each record's negatives, the hardest first: one for each of its captions, or fewer."""
    run = exam.run
    run.require_vectors("Mining")
    run.refuse_own_similarity("Mining")
    pictures, shown = exam.visuals()
    own = [record.captions for record in exam.all_texts()]
    distinct = list(dict.fromkeys(caption for captions in own for caption in captions))
    texts, number_of = exam.texts(distinct), {text: n for n, text in enumerate(distinct)}

    first_copy = first_alike(shown)  # the captions of one copy of a picture are right for all
    owners = np.repeat(first_copy, list(map(len, own)))
    captions = np.array([number_of[caption] for each in own for caption in each])
    scale = float(run.model.bind({"params": run.params}).inverse_temperature())
    ceilings = ceilings_of(pictures, texts, owners, captions, margin / scale)[first_copy]

    found = hardest(pictures, texts, ceilings, min(MOST_NEGATIVES, max(map(len, own))))
    return [
        [distinct[number] for number in numbers[: len(each)] if number != NONE]
        for numbers, each in zip(found, own, strict=True)
    ]


def _describe(exam: Exam, negatives: Sequence[list[str]]) -> str:
    served = [number for number, each in enumerate(negatives) if each]
    total = len(exam.split)
    lines = [f"Found negatives for {len(served):,} of the {total:,} records of {exam.split.name}."]
    for number in served[:: math.ceil(len(served) / SHOWN)]:
        right, wrong = exam.read(number).captions[0], negatives[number][0]
        lines.append(f"  {quoted(right)}, and not {quoted(wrong)}")
    return "\n".join(lines)
