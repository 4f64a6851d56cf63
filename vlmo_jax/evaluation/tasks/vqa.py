"""Visual question answering, scored by the benchmark's official accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.tasks.base import Result, Task, note_cut_texts
from vlmo_jax.pipeline.answers import answer_scores, normalise

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam


class Vqa(Task):
    """Every question gets an answer, and those that have people's answers are scored."""

    name = "vqa"
    head = "vqa"
    shared_flags = ("predictions", "shuffle_ocr")
    headlines = ("accuracy",)
    score_keys = ("questions",)
    prediction_keys = ("question_id", "answer")  # as the official server takes them

    def score(self, exam: Exam) -> Result:
        from vlmo_jax.inference.fused import answers

        questions = [question for record in exam.all_texts() for question in record.questions]
        texts = [question.text for question in questions]
        owners = np.repeat(np.arange(len(exam.split)), exam.split.counts["questions"])
        pairs = list(
            zip(questions, answers(exam.run, exam.fused, exam.is_clip, owners, texts), strict=True)
        )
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
        result = Result(scores, scores.get("accuracy"), texts, predictions)
        if earned:
            is_scored = [bool(question.answers) for question in questions]
            result.marks["accuracy"] = Marks(np.array(earned), owners[is_scored])
        note_cut_texts(result, exam, fused=True)
        return result
