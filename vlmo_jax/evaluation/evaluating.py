"""`evaluate`: one task, on one split, for a model and perhaps a baseline."""

import os
from collections.abc import Iterable
from typing import Any

from vlmo_jax.checkpoints.bundle import describe_step
from vlmo_jax.console import log
from vlmo_jax.data import open_datasets, split_name
from vlmo_jax.distributed.hosts import is_leader
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.findings import Evaluation
from vlmo_jax.evaluation.tasks import chosen_task
from vlmo_jax.evaluation.tasks.base import Task
from vlmo_jax.inference.model import LoadedModel, load
from vlmo_jax.pipeline.datasets import Dataset, Split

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
    scoring = chosen_task(task, options, heeded, os.fspath(data_dir))
    records = _open_split(data, split, os.fspath(data_dir))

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

    exam = examine(_loaded(model, loading))
    scoring.check(exam)  # a mistake in either model should not wait for the other's scores
    if baseline is None:
        return _score(scoring, exam, _name(model))
    other = examine(_loaded_baseline(baseline, loading))
    of_baseline = _score(scoring.for_baseline(other.run.config), other, _name(baseline))
    return _score(scoring, exam, _name(model), of_baseline)


def _open_split(data: Any, name: str, data_dir: str) -> Split:
    dataset = data if isinstance(data, Dataset) else open_datasets([data], data_dir)[0]
    return dataset[name if name in dataset else split_name(name)]  # as a table spelt it


def _loaded(model: LoadedModel | Checkpoint, loading: dict[str, Any]) -> LoadedModel:
    if isinstance(model, LoadedModel):
        return model
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"A model is what `load` gives, or a checkpoint, not {type(model).__name__}."
        )
    loaded = load(model, **loading)
    if is_leader() and (loaded.report.resized or loaded.report.dropped):
        log.info(f"{model}\n{loaded.report}")
    return loaded


def _loaded_baseline(baseline: LoadedModel | Checkpoint, loading: dict[str, Any]) -> LoadedModel:
    """It gets the model's objectives only if it was trained with some, too."""
    shared = {name: value for name, value in loading.items() if name in OF_BOTH}
    loaded = _loaded(baseline, shared)
    if loading.get("objectives") and (loaded.report.idle or not loaded._run.config.dual_encoder):
        return _loaded(baseline, shared | {"objectives": loading["objectives"]})
    return loaded


def _name(model: LoadedModel | Checkpoint) -> str:
    return "" if isinstance(model, LoadedModel) else os.fspath(model)


def _score(task: Task, exam: Exam, name: str, baseline: Evaluation | None = None) -> Evaluation:
    result = task(exam)
    task.add_slow_scores(result)
    heading, scores = [exam.split.name], dict(result.scores)
    if (step := exam.run.step) is not None:
        heading.append(describe_step(step))
        scores["step"] = step
    if unreadable := exam.unreadable(result.texts):
        scores["texts_unreadable"] = 100 * len(unreadable) / len(result.texts)
    if unreadable and is_leader():
        log.warning(
            f"The tokenizer of {name or 'the model'} cannot read {len(unreadable):,} of the "
            f"{len(result.texts):,} texts, the first being {unreadable[0]!r:.80}. Such texts look "
            "alike to it, so their scores say nothing. Use a model that knows their language."
        )
    heading += result.notes
    return Evaluation(scores | result.details, ", ".join(heading), name, baseline, result)
