"""What a task is, and what it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.models.config import ModelConfig

if TYPE_CHECKING:
    from vlmo_jax.evaluation.direction import Direction
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.pipeline.datasets import Split


def flag(default: str | int | bool, help: str, choices: Sequence[str] = ()) -> Any:
    """A field of a task that is also a flag of `vlmo eval`."""
    return field(default=default, metadata={"help": help, "choices": choices})


@dataclass
class Result:
    """A task's scores, in percent, with its counts, and what they have to be read by."""

    scores: dict[str, float]
    headline: float | None  # what checkpoints are compared by
    texts: Sequence[str]  # that the model was given, or that its captions are held against
    predictions: list[dict[str, Any]] = field(default_factory=list)
    table: str = ""  # the scores as a person reads them, where one line will not do
    draw: Callable[[Path], None] | None = None  # writes a picture of some predictions
    notes: list[str] = field(default_factory=list)  # for the heading
    details: dict[str, Any] = field(default_factory=dict)  # for the file of scores
    marks: dict[str, Marks] = field(default_factory=dict)  # by score, to compare two models
    directions: Sequence[Direction] = ()  # if it ranks: what each query found

    def note(self, words: str, **details: Any) -> None:
        self.notes.append(words)
        self.details.update(details)

    def __str__(self) -> str:
        return ", ".join(f"{name} {round(score, 2)}" for name, score in self.scores.items())


@dataclass
class Task(ABC):
    """A way to score a model on a split. Its fields are its options."""

    name: ClassVar[str]
    head: ClassVar[str] = ""  # the built-in objective whose head it reads; else it reads vectors
    takes_similarity: ClassVar[bool] = False  # whether an objective's own can stand in for vectors
    # Those of `vlmo eval`'s flags that it heeds, and that another task may not.
    shared_flags: ClassVar[tuple[str, ...]] = ("predictions",)
    headlines: ClassVar[tuple[str, ...]] = ()  # the scores that can choose a run's best step
    # By these, `vlmo eval` knows a file as its own, which it may replace.
    score_keys: ClassVar[tuple[str, ...]]  # that every result has
    prediction_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def own_flags(cls) -> list[Field]:
        return [each for each in fields(cls) if "help" in each.metadata]

    @classmethod
    def for_validation(cls, split: Split, model: ModelConfig, mask_duplicates: bool) -> Self | None:
        """With the options that fit what training taught, or None if it would say nothing here."""
        return cls()

    def for_baseline(self, model: ModelConfig) -> Self:
        """With the options that fit a model which is only there to be compared with."""
        return self

    @classmethod
    def suits(cls, model: ModelConfig, own_similarity: bool = False) -> bool:
        if cls.head:
            return cls.head in model.heads
        return cls.takes_similarity if own_similarity else model.dual_encoder

    def __call__(self, exam: Exam) -> Result:
        self.check(exam)
        result = self.score(exam)
        exam.describe(result.note)
        if result.headline is None:
            result.note("no answers to score against; --predictions saves the model's")
        return result

    def check(self, exam: Exam) -> None:
        self.check_model(exam)
        if needs := self.lacks(exam):
            raise UserError(
                f"{exam.split.name} does not suit {self.name}, which needs {needs}. Check --task."
            )

    def check_model(self, exam: Exam) -> None:
        if self.head:
            exam.run.require_head(self.head, f"The {self.name} task")
        elif not (exam.run.similarity and self.takes_similarity):
            exam.run.require_vectors(f"The {self.name} task")

    def lacks(self, exam: Exam) -> str:
        """What the split would need for this task, or ""."""
        return exam.lacks(self.head)

    @abstractmethod
    def score(self, exam: Exam) -> Result:
        """On many hosts, all make this call and get the same result."""

    def add_slow_scores(self, result: Result) -> None:  # noqa: B027
        """Those that validation can do without."""


def add_graded_scores(result: Result) -> None:
    """nDCG@10, mAP and MRR, of the result's first direction."""
    from vlmo_jax.evaluation.graded import NAMES, graded_marks

    marks = graded_marks(result.directions[0])
    result.marks |= marks
    result.scores |= {name: each.score for name, each in marks.items()}
    listed = ", ".join(f"{NAMES[name]} {result.scores[name]:.1f}" for name in marks)
    result.table += f"\n{result.directions[0].title}: {listed}"


def note_cut_texts(result: Result, exam: Exam, fused: bool = False) -> None:
    length = exam.run.config.fused_text_length if fused else exam.run.config.text_side.length
    if cut := exam.percent_cut(result.texts, length):
        result.note(f"{cut:.3g}% of texts cut at {length} tokens", texts_cut=cut)


def note_twins(result: Result, **counts: int) -> None:
    """Of the items that must tie, by their kind."""
    for kind, count in counts.items():
        if count:
            result.note(f"{count:,} {kind} tie with a twin", **{f"duplicate_{kind}": count})
