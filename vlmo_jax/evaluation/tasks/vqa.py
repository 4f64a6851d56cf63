"""Visual question answering, scored by the benchmark's official accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.evaluation.tasks.base import Result, Task, note_cut_texts
from vlmo_jax.pipeline.answers import answer_scores, normalise

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam


class Vqa(Task):
    """Every question gets an answer, and those that have people's answers are scored."""

    name = "vqa"
    head = "vqa"
    score_keys = ("questions",)
    prediction_keys = ("question_id", "answer")  # as the official server takes them

    def score(self, exam: Exam) -> Result:
        answers = _answers(exam)
        questions = [question for record in exam.all_texts() for question in record.questions]
        pairs = list(zip(questions, answers, strict=True))
        earned = [
            answer_scores(question.answers).get(normalise(answer), 0.0)
            for question, answer in pairs
            if question.answers
        ]
        scores: dict[str, float] = {"questions": len(questions)}
        if earned:
            scores = {"accuracy": 100 * float(np.mean(earned)), "questions": len(earned)}
        predictions = [
            {"question_id": int(q.id) if q.id.isdecimal() else q.id, "answer": answer}
            for q, answer in pairs
        ]
        texts = [question.text for question in questions]
        result = Result(scores, scores.get("accuracy"), texts, predictions)
        note_cut_texts(result, exam)
        return result


def _answers(exam: Exam) -> list[str]:
    from vlmo_jax.objectives.vqa import answer_logits

    counts = exam.split.counts["questions"]
    owners, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts

    def pair(row: int) -> tuple:
        record = int(owners[row])
        question = exam.read(record).questions[row - firsts[record]]
        return exam.pixels(record), *exam.run.text(question.text)

    blocks = exam.run.blocks(answer_logits, pair, len(owners))  # all logits would take gigabytes
    return [exam.run.config.answers[best] for block in blocks for best in block.argmax(axis=1)]
