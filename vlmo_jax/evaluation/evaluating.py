"""`evaluate`: one task, on one split, for a model and perhaps a baseline."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vlmo_jax.checkpoints.bundle import describe_step
from vlmo_jax.console import log
from vlmo_jax.data import RENDERED, open_datasets, split_name
from vlmo_jax.data.preparing import prepare
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.findings import Evaluation
from vlmo_jax.evaluation.tasks import chosen_task
from vlmo_jax.evaluation.tasks.base import Task
from vlmo_jax.inference.model import LoadedModel, load
from vlmo_jax.pipeline.datasets import MANIFEST, Dataset, Split, dataset_folder
from vlmo_jax.pretrained.report import Report

Checkpoint = str | os.PathLike
OF_BOTH = ("batch_size", "dtype", "answers")  # the arguments of `load` that a baseline gets too
OF_LOAD = (*OF_BOTH, "image_size", "ranking", "objectives")


def evaluate(
    model: LoadedModel | Checkpoint,
    data: Dataset | str | os.PathLike | Iterable[Any],
    split: str = "test",
    *,
    baseline: LoadedModel | Checkpoint | None = None,
    task: str = "retrieval",
    dimensions: int | None = None,
    frames: int = 0,
    shuffle_pictures: bool = False,
    shuffle_ocr: bool = False,
    data_dir: str | os.PathLike = "",
    **options: Any,
) -> Evaluation:
    """Scores a model or a checkpoint, as `vlmo eval` does. Print the result to see its table.

    `data` is a prepared dataset or its name, or else rows or a path as `prepare` takes them.
    A `baseline` is scored on the same queries, and each change gets its paired 95% interval.
    `options` are the task's flags, such as `positives` or `qrels`, and for a checkpoint the
    arguments of `load`.
    """
    loading = {name: options.pop(name) for name in OF_LOAD if name in options}
    if loading and isinstance(model, LoadedModel):
        raise UserError(f"The model is loaded already. Give {next(iter(loading))} to `load`.")
    shared = {"frames": frames, "shuffle_ocr": shuffle_ocr, "dimensions": dimensions}
    heeded = [name for name, value in (shared | loading).items() if value]
    records = _open_split(data, split, task, os.fspath(data_dir))
    if task == "retrieval" and records.has_query_pictures and not options.get("qrels"):
        task = task if records.counts["captions"].any() else "pictures"
    scoring = chosen_task(task, options, heeded, os.fspath(data_dir))

    def examine(model: LoadedModel) -> Exam:
        return Exam(
            model._run.on_all_hosts(),
            records,
            frames=frames,
            dimensions=dimensions,
            shuffle_pictures=shuffle_pictures,
            shuffle_ocr=shuffle_ocr,
            run_ocr=True,
        )

    loaded = _loaded(model, loading)
    exam, of_baseline = examine(loaded), None
    scoring.check(exam)  # a mistake in either model should not wait for the other's scores
    if baseline is not None:
        other = _loaded_baseline(baseline, loading)
        its_task = scoring.for_baseline(other._run.config)
        of_baseline = _score(its_task, examine(other), _name(baseline), other.report)
    return _score(scoring, exam, _name(model), loaded.report, of_baseline)


def _open_split(data: Any, name: str, task: str, data_dir: str) -> Split:
    if isinstance(data, str) and _names_a_dataset(data, data_dir):
        (data,) = open_datasets([data], data_dir)
    if isinstance(data, Dataset):
        return data[name if name in data else split_name(name)]  # as a table spelt it
    return data if isinstance(data, Split) else _prepared(data, split_name(name), task)


def _names_a_dataset(text: str, data_dir: str) -> bool:
    """A dataset is often named after the folder that it was made of, and then it comes first."""
    is_prepared = text in RENDERED or (dataset_folder(text, data_dir) / MANIFEST).exists()
    looks_like_a_path = os.sep in text or bool(Path(text).suffix)
    return is_prepared or not (looks_like_a_path or os.path.exists(text))


def _prepared(rows: Any, name: str, task: str) -> Split:
    """Rows that name no split are that one. It lies in a scratch folder for as long as it lives."""
    is_folder = isinstance(rows, str | os.PathLike) and Path(rows).expanduser().is_dir()
    format = "classes" if task == "classification" and is_folder else "table"
    format = "questions" if task == "vqa" else format
    scratch = tempfile.mkdtemp(prefix="vlmo-eval-")
    try:
        split = prepare(rows, "rows", format=format, split=name, data_dir=scratch)[name]
    except BaseException:
        shutil.rmtree(scratch)
        raise
    weakref.finalize(split, shutil.rmtree, scratch, ignore_errors=True)
    return split


def _loaded(model: LoadedModel | Checkpoint, loading: dict[str, Any]) -> LoadedModel:
    if isinstance(model, LoadedModel):
        return model
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"A model is what `load` gives, or a checkpoint, not {type(model).__name__}."
        )
    return load(model, **loading)


def _loaded_baseline(baseline: LoadedModel | Checkpoint, loading: dict[str, Any]) -> LoadedModel:
    """It gets the model's objectives only if it was trained with some, too."""
    shared = {name: value for name, value in loading.items() if name in OF_BOTH}
    loaded = _loaded(baseline, shared)
    if loading.get("objectives") and (loaded.report.idle or not loaded._run.config.has_vectors):
        return _loaded(baseline, shared | {"objectives": loading["objectives"]})
    return loaded


def _name(model: LoadedModel | Checkpoint) -> str:
    return "" if isinstance(model, LoadedModel) else os.fspath(model)


def _score(
    task: Task, exam: Exam, name: str, weights: Report, baseline: Evaluation | None = None
) -> Evaluation:
    result = task(exam)
    task.add_slow_scores(result)
    heading, scores = [exam.split.name], dict(result.scores)
    if (step := exam.run.step) is not None:
        heading.append(describe_step(step))
        scores["step"] = step
    if unreadable := result.texts and exam.unreadable(result.texts):
        scores["texts_unreadable"] = 100 * len(unreadable) / len(result.texts)
    if unreadable and is_leader():
        log.warning(
            f"The tokenizer of {name or 'the model'} cannot read {len(unreadable):,} of the "
            f"{len(result.texts):,} texts, the first being {unreadable[0]!r:.80}. Such texts look "
            "alike to it, so their scores say nothing. Use a model that knows their language."
        )
    heading += result.notes
    return Evaluation(scores | result.details, ", ".join(heading), name, baseline, result, weights)
