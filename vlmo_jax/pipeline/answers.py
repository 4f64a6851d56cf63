"""VQA answers: their normal form, their scores and the vocabulary of them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vlmo_jax.errors import UserError

if TYPE_CHECKING:
    from vlmo_jax.pipeline.record import Question

MARKS = ';/[]"{}()=+\\_-><@`,?!'
ARTICLES = {"a", "an", "the"}
NUMBERS = {"none": "0"} | {
    word: str(value)
    for value, word in enumerate(
        re.findall(r"\w+", "zero one two three four five six seven eight nine ten")
    )
}
_CONTRACTED = """
    ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
    haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am might've mightn't
    mightn't've must've mustn't needn't not've o'clock oughtn't 'ow's'at shan't she'd've should've
    shouldn't shouldn't've somebody'd somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've there're
    there's they'd they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll
    what're what's what've when's where'd where's where've who'd who'd've who'll who's who've why'll
    why're why's won't would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd you'd've you'll
    you're you've
"""
# Each word with one apostrophe left out, to the word.
CONTRACTIONS = {
    word[: mark.start()] + word[mark.end() :]: word
    for word in _CONTRACTED.split()
    for mark in re.finditer("'", word)
}


def normalise(answer: str) -> str:
    """The rules of the VQA benchmark."""
    text = answer = " ".join(answer.split())
    in_number = re.search(r"\d,\d", answer)
    for mark in MARKS:
        delete = in_number or f"{mark} " in answer or f" {mark}" in answer
        text = text.replace(mark, "" if delete else " ")
    words = re.sub(r"\.(?!\d)", "", text).lower().split()
    words = [NUMBERS.get(word, word) for word in words if word not in ARTICLES]
    return " ".join(CONTRACTIONS.get(word, word) for word in words)


def answer_scores(answers: Sequence[str]) -> dict[str, float]:
    """The official accuracy of each given answer, which is also its training target.

    It is min(1, votes / 3), averaged over leaving each person out: 0.3, 0.6, 0.9 or 1 among ten.
    With fewer than four people nobody could score 1, so any of their answers is right.
    """
    people = len(answers)
    return {
        answer: 1.0
        if people < 4
        else (votes * min(1, (votes - 1) / 3) + (people - votes) * min(1, votes / 3)) / people
        for answer, votes in Counter(map(normalise, answers)).items()
    }


def learn_answers(questions: Iterable[Question], min_count: int) -> tuple[str, ...]:
    """The agreed answers that occur often enough, in order of first appearance."""
    answers = tuple(
        answer for answer, count in count_answers(questions).items() if count >= min_count
    )
    if not answers:
        raise no_answers(min_count)
    return answers


def count_answers(questions: Iterable[Question]) -> Counter[str]:
    return Counter(normalise(question.answer) for question in questions if question.answer)


def no_answers(min_count: int) -> UserError:
    return UserError(f"No training answer occurs {min_count} times. Lower model.min_answer_count.")


def read_answers(path: str | Path) -> tuple[str, ...]:
    """A JSON list, a JSON object of answer to index, or a text file with one answer a line."""
    path = Path(path).expanduser()
    try:
        text = path.read_text(encoding="utf-8-sig")
        answers = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the answer list {path}: {error}") from error
    if isinstance(answers, dict) and set(answers.values()) == set(range(len(answers))):
        answers = sorted(answers, key=answers.__getitem__)
    if not isinstance(answers, list) or not all(isinstance(each, str) for each in answers):
        raise UserError(f"{path} must be a list of answers, or map each answer to its index.")
    return tuple(answers)
