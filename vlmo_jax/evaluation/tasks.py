"""Scores a split on one of the paper's tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.ranking import RECALL_AT, Indices, Side, ranks, recalls, sides
from vlmo_jax.inference.runner import Rows, Runner
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.pipeline.answers import answer_scores, normalise
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Word
from vlmo_jax.pipeline.samples import describe_inputs, supports

HEAD_OF_TASK = {"retrieval": "itc", "vqa": "vqa", "nlvr2": "nlvr2"}


@dataclass(frozen=True)
class Result:
    scores: dict[str, float]
    headline: float | None  # what checkpoints are compared by
    texts: Sequence[str]  # that the model was given
    predictions: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        return ", ".join(f"{name} {round(score, 2)}" for name, score in self.scores.items())


@dataclass(frozen=True)
class Gallery:
    captions: list[str]
    texts: Side
    visuals: Side


class Evaluator:
    def __init__(
        self,
        run: Runner,
        split: Split,
        task: str,
        shuffle_pictures: bool = False,
        shuffle_ocr: bool = False,
        frames: int = 0,
    ) -> None:
        """A shuffle is a control: it gives each record another's pictures, or only their OCR."""
        run.require(HEAD_OF_TASK[task], f"The {task} task")
        if not supports(split, HEAD_OF_TASK[task]):
            needs = describe_inputs(HEAD_OF_TASK[task])
            raise UserError(f"{split.name} does not suit {task}: {needs}. Check --task.")
        self.run, self.split, self.task = run, split, task
        self.frames = run.clip_length(frames)
        own, others = np.arange(len(split)), np.arange(len(split))
        order = np.random.default_rng(0).permutation(len(split))
        others[order] = np.roll(order, 1)
        self._pictures_of = others if shuffle_pictures else own
        self._words_of = others if shuffle_pictures or shuffle_ocr else own

    def __call__(self) -> Result:
        return getattr(self, self.task)()

    def embed(self, by_caption: bool = False, paragraphs: bool = False) -> Gallery:
        """With `paragraphs`, a record's captions are joined into one query."""
        split, run = self.split, self.run
        queries = [
            [" ".join(r.captions)] if paragraphs and r.captions else r.captions for r in split
        ]
        captions = [caption for each in queries for caption in each]
        owners = np.repeat(np.arange(len(split)), list(map(len, queries)))
        visuals = np.empty((len(split), run.config.embedding_width), np.float32)
        is_clip = split.counts["frames"][self._pictures_of] > 1
        for records in filter(len, map(np.flatnonzero, (~is_clip, is_clip))):
            self._embed_visuals(records, visuals)
        texts = run("encode_text", lambda row: run.text(captions[row]), len(captions))
        return Gallery(captions, *sides(texts, visuals, owners, captions if by_caption else None))

    def retrieval(self, gallery: Gallery | None = None, rerank: int = 0) -> Result:
        gallery = gallery or self.embed()
        texts, visuals = gallery.texts, gallery.visuals

        def matched(text: Indices, visual: Indices) -> np.ndarray:
            """The ITM head's logit for "matched", which the release adds to the dot product."""
            captions = [gallery.captions[index] for index in text]
            return self._fuse("itm", visual, captions).reshape(-1, 2)[:, 1]

        scores = recalls("t2v", ranks(texts, visuals, rerank, matched))
        scores |= recalls("v2t", ranks(visuals, texts, rerank, lambda v, t: matched(t, v)))
        mean = np.mean([scores[f"{way}_r{k}"] for way in ("t2v", "v2t") for k in RECALL_AT])
        counts = {"texts": len(texts.vectors), "visuals": len(visuals.vectors)}
        return Result(scores | counts, float(mean), gallery.captions)

    def vqa(self) -> Result:
        questions = [question for record in self.split for question in record.questions]
        owners = np.repeat(np.arange(len(self.split)), self.split.counts["questions"])
        texts = [question.text for question in questions]
        rows = self._pairs(owners, texts)
        blocks = self.run.blocks("vqa", rows, len(questions))  # all logits would take gigabytes
        answers = [self.run.config.answers[best] for b in blocks for best in b.argmax(axis=1)]
        predictions = [
            {"question_id": int(q.id) if q.id.isdecimal() else q.id, "answer": answer}
            for q, answer in zip(questions, answers, strict=True)
        ]
        earned = [
            answer_scores(question.answers).get(normalise(answer), 0.0)
            for question, answer in zip(questions, answers, strict=True)
            if question.answers
        ]
        if not earned:
            return Result({"questions": len(questions)}, None, texts, predictions)
        accuracy = 100 * float(np.mean(earned))
        return Result(
            {"accuracy": accuracy, "questions": len(earned)}, accuracy, texts, predictions
        )

    def nlvr2(self) -> Result:
        ids, texts, labels = zip(*((r.id, r.captions[0], r.label) for r in self.split), strict=True)
        guesses = self._fuse("nlvr2", np.arange(len(ids)), texts, frames=2).argmax(axis=1)
        accuracy = 100 * float(np.mean(guesses == labels))
        predictions = [
            {"identifier": id, "label": bool(guess)} for id, guess in zip(ids, guesses, strict=True)
        ]
        return Result({"accuracy": accuracy, "statements": len(ids)}, accuracy, texts, predictions)

    def shown(self, record: int) -> tuple[list[bytes], tuple[Word, ...]]:
        """The frames and the scene text that retrieval gives the model for a record."""
        picture, words = int(self._pictures_of[record]), int(self._words_of[record])
        own = self.split[picture]
        total = len(own.frames)
        frames = [own.frames[i] for i in sample_indices(total, self.frames if total > 1 else 1)]
        return frames, (own if words == picture else self.split[words]).scene_text

    def _embed_visuals(self, records: Indices, vectors: np.ndarray) -> None:
        """Fills in the rows of records that all have one shape."""

        def rows(row: int) -> tuple:
            return self.run.visual(*self.shown(records[row]))

        done = 0
        for block in self.run.blocks("visual_vector", rows, len(records)):
            vectors[records[done : done + len(block)]] = block
            done += len(block)

    def _frames(self, record: int, count: int) -> np.ndarray:
        own = self.split[int(self._pictures_of[record])]
        return self.run.frames(own.frames[:count] if count > 1 else [own.middle_frame])

    def _pairs(self, records: Indices, texts: Sequence[str], frames: int = 1) -> Rows:
        def pair(row: int) -> tuple:
            return self._frames(records[row], frames), *self.run.text(texts[row])

        return pair

    def _fuse(
        self, head: str, records: Indices, texts: Sequence[str], frames: int = 1
    ) -> np.ndarray:
        return self.run(head, self._pairs(records, texts, frames), len(texts))
