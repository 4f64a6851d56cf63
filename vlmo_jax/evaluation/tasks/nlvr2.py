"""NLVR2: whether a statement is true of a pair of pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.tasks.base import Result, Task, note_cut_texts

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam


class Nlvr2(Task):
    """The share of statements that are judged rightly."""

    name = "nlvr2"
    head = "nlvr2"
    headlines = ("accuracy",)
    score_keys = ("accuracy", "statements")
    prediction_keys = ("identifier", "label")

    def score(self, exam: Exam) -> Result:
        from vlmo_jax.inference.fused import Pairs
        from vlmo_jax.objectives.nlvr2 import both_pictures, truth_logits

        records, numbers = exam.all_texts(), np.arange(len(exam.split))
        statements = [record.captions[0] for record in records]
        pairs = Pairs(exam.run, exam.pair_row, exam.is_clip, statements, both_pictures)
        guesses = pairs(truth_logits, numbers, numbers).argmax(axis=1)
        right = (guesses == [record.label for record in records]).astype(float)
        accuracy = 100 * float(right.mean())
        predictions = [
            {"identifier": record.id, "label": bool(guess)}
            for record, guess in zip(records, guesses, strict=True)
        ]
        scores = {"accuracy": accuracy, "statements": len(records)}
        result = Result(scores, accuracy, statements, predictions)
        result.marks["accuracy"] = Marks(right, numbers)
        note_cut_texts(result, exam, fused=True)
        return result
