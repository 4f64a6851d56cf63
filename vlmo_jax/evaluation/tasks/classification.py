"""Zero-shot classification: each picture gets the class whose prompts are nearest to it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.tasks.base import Result, Task, flag, note_cut_texts, note_twins
from vlmo_jax.inference.prompts import PHOTO, SLOT, Prompts, default_name
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.datasets import Split

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.pipeline.record import Record

CLASS_COLUMN = "class"
MOST_TEMPLATES, MOST_FILE_BYTES = 1000, 50 * 2**20
CLASSES_SHOWN = 20


@dataclass
class Classification(Task):
    """Top-1 and top-5 accuracy, and the top-1 accuracy of each class."""

    name = "classification"
    takes_similarity = True
    shared_flags = ("frames", "ranking", "shuffle_ocr", "dimensions", "predictions")
    headlines = ("top1", "top5", "mean_per_class")
    score_keys = ("top1", "mean_per_class", "classes", "visuals")
    prediction_keys = ("id", "class", "prediction")

    templates: str = flag("", f"a prompt, or a file of them; else {PHOTO!r}")
    class_names: str = flag("", "a JSON file of what prompts call each class.")

    def __post_init__(self) -> None:
        """A mistake in these files should not wait for the model."""
        self._templates = read_templates(self.templates or PHOTO)
        self._names = read_class_names(self.class_names) if self.class_names else None

    @classmethod
    def for_validation(cls, split: Split, model: ModelConfig, mask_duplicates: bool) -> Self | None:
        return cls(templates=SLOT)  # training's captions are the bare names

    def lacks(self, exam: Exam) -> str:
        return exam.lacks_pictures() if CLASS_COLUMN in exam.split.columns else super().lacks(exam)

    def score(self, exam: Exam) -> Result:
        from vlmo_jax.evaluation.direction import Direction, Items
        from vlmo_jax.evaluation.ranking import rank
        from vlmo_jax.evaluation.similarity import count_twins, scored_sides, sides

        class_of(exam.read(0))  # refuses most unsuited splits before the work
        visuals = None if exam.run.similarity else exam.visuals()
        records = exam.all_texts()
        names = self._names_of(records, exam.split)
        labels, ids = list(names), [record.id for record in records]
        number_of = {label: number for number, label in enumerate(labels)}
        truth = np.array([number_of[class_of(record)] for record in records])

        prompts = Prompts(names.values(), self._templates)
        if visuals:
            pictures, classes = sides(
                visuals.vectors, prompts.vectors(exam.texts(prompts.texts)), truth
            )
        else:
            by_class = prompts.mean(exam.own_scores(prompts.texts).scores)
            pictures, classes = scored_sides(*sides(by_class.T, by_class, truth))

        ranks, _ = rank(pictures, classes)
        items = Items(pictures, ids, exam.viewer()), Items(classes, labels)
        direction = Direction("v2c", "picture to class", *items, ranks, np.arange(len(ids)), ids)
        sizes, hits = np.bincount(truth), np.bincount(truth, weights=ranks.within(1))
        per_class = {labels[n]: 100 * float(hits[n] / sizes[n]) for n in np.flatnonzero(sizes)}
        marks = {f"top{k}": direction.marks(ranks.within(k)) for k in (1, 5)}
        marks["mean_per_class"] = Marks(ranks.within(1), direction.owners, 1 / sizes[truth])
        scores = {
            "top1": ranks.recall(1),
            "top5": ranks.recall(5),
            "mean_per_class": float(np.mean(list(per_class.values()))),
            "classes": len(labels),
            "visuals": len(records),
        }
        guesses = (each.order.argmax() for each in direction.scored(ranks.queries))
        predictions = [
            {"id": record.id, "class": labels[right], "prediction": labels[guess]}
            for record, right, guess in zip(records, truth, guesses, strict=True)
        ]
        result = Result(scores, scores["top1"], prompts.texts, predictions)
        result.marks, result.directions = marks, [direction]
        result.table = "\n".join([str(result), *_hardest_first(per_class)])
        self._describe(result, exam)
        note_twins(result, classes=count_twins(classes, np.arange(len(labels))))
        result.details["per_class"] = per_class
        return result

    def _names_of(self, records: Sequence[Record], split: Split) -> dict[str, str]:
        """What prompts call each class: those of `class_names`, or else the split's."""
        labels = sorted(set(map(class_of, records)))
        names = self._names
        if names is None:
            names = {label: default_name(label) for label in labels}
        if missing := [label for label in labels if label not in names]:
            raise UserError(
                f"--class_names lacks {len(missing):,} of the classes in {split.name}, the "
                f"first being {missing[0]!r:.80}."
            )
        if len(names) < 2:
            raise UserError(f"{split.name} has only one class, so there is nothing to choose.")
        return names

    def _describe(self, result: Result, exam: Exam) -> None:
        exam.describe_visuals(result.note)
        note_cut_texts(result, exam)
        count, first = len(self._templates), result.texts[0]
        result.note(f"prompts like {first!r:.80}, {count} for each class", templates=count)
        if result.scores["classes"] <= 5:
            result.note("five classes or fewer, so top5 is 100 for any model")


def _hardest_first(per_class: dict[str, float]) -> list[str]:
    hardest = sorted(per_class.items(), key=lambda item: item[1])
    lines = [f"{accuracy:7.1f}  {label!r:.80}" for label, accuracy in hardest[:CLASSES_SHOWN]]
    if len(hardest) > CLASSES_SHOWN:
        lines.append(f"and {len(hardest) - CLASSES_SHOWN:,} more classes, which --output lists")
    return lines


def class_of(record: Record) -> str:
    """Its `class` column, or else its one caption."""
    classes = set(record.columns.get(CLASS_COLUMN) or record.captions)
    if len(classes) != 1 or not next(iter(classes)).strip():
        raise UserError(
            f"Classification needs one class for each picture, and {record.id!r:.200} has "
            f"{sum(bool(each.strip()) for each in classes)}. `vlmo prepare classes FOLDER` makes "
            f"such a dataset, as does a table with --columns={CLASS_COLUMN}."
        )
    return classes.pop()


def holds_classes(split: Split) -> bool:
    """Whether its captions only name its classes, as `vlmo prepare classes` writes them."""
    if CLASS_COLUMN not in split.columns:
        return False
    first = split[0]
    return first.captions == (default_name(first.columns[CLASS_COLUMN][0]).strip(),)


def read_templates(text: str | Sequence[str]) -> list[str]:
    """One template, a list of them, or the name of a file that has one on each line."""
    if isinstance(text, list | tuple):
        return list(text)
    if SLOT in (text := str(text)):
        return [text]
    lines = _read("--templates", text, f"be a text with {SLOT} for the class, or ").splitlines()
    templates = [line.strip() for line in lines if line.strip()]
    if not 1 <= len(templates) <= MOST_TEMPLATES:
        raise UserError(f"{text} must hold from 1 to {MOST_TEMPLATES:,} templates, one a line.")
    for template in templates:
        if SLOT not in template:
            raise UserError(
                f"The template {template!r:.200} in {text} has no {SLOT} for the class."
            )
    return templates


def read_class_names(file: str) -> dict[str, str]:
    """A JSON object from each class, as its folder is called, to what prompts call it."""
    content = _read("--class_names", file)
    try:
        names = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error
    if not isinstance(names, Mapping):
        raise UserError(f'{file} must hold one JSON object, such as {{"n01440764": "tench"}}.')
    for label, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"{file} must give {label!r:.80} a name, and gives {name!r:.80}.")
    return dict(names)


def _read(flag: str, name: str, alternative: str = "") -> str:
    path = Path(name).expanduser()
    if not path.is_file() or path.stat().st_size > MOST_FILE_BYTES:
        most = MOST_FILE_BYTES >> 20
        raise UserError(f"{flag} must {alternative}name a file of up to {most} MiB: {name!r:.200}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
