"""Scores a split on a task: retrieval, classification, VQA, NLVR2 or captioning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation import classes
from vlmo_jax.evaluation.caption_scores import bleu4, cider, coco_image_id, words_of
from vlmo_jax.evaluation.needs import lacks
from vlmo_jax.evaluation.query_bank import penalties
from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.reader import CLASS_COLUMN, SplitReader, Texts
from vlmo_jax.evaluation.recall import RECALL_AT, recalls
from vlmo_jax.evaluation.reranking import rerank
from vlmo_jax.evaluation.similarity import (
    Indices,
    Side,
    count_twins,
    first_alike,
    scores_by_query,
    sides,
)
from vlmo_jax.inference.captioner import BEAMS, check_captioning, write_captions
from vlmo_jax.inference.encoder import Embedded, Encoder, Visual, shown_frames
from vlmo_jax.inference.runner import Runner
from vlmo_jax.pipeline.answers import answer_scores, normalise
from vlmo_jax.pipeline.datasets import Split

HEAD_OF_TASK = {
    "retrieval": "itc",
    "classification": "itc",
    "vqa": "vqa",
    "nlvr2": "nlvr2",
    "captioning": "caption",
}
# What matches a caption: its own picture; any picture with a caption spelt alike; or, as in the
# loss, any picture with a caption of the same tokens, and any copy of such a picture.
Positives = Literal["picture", "caption", "as_trained"]


@dataclass(frozen=True)
class Result:
    """A task's scores, in percent, with its counts."""

    scores: dict[str, float]
    headline: float | None  # what checkpoints are compared by
    texts: Sequence[str]  # that the model was given, or that its captions are held against
    predictions: list[dict[str, Any]] = field(default_factory=list)
    per_class: dict[str, float] = field(default_factory=dict)  # classification's accuracies
    twins: dict[str, int] = field(default_factory=dict)  # the items that must tie, by their kind

    def __str__(self) -> str:
        return ", ".join(f"{name} {round(score, 2)}" for name, score in self.scores.items())


class Visuals(NamedTuple):
    """Every record of a split, in order, once its picture or clip has been embedded."""

    vectors: Float[np.ndarray, "records width"]
    fingerprints: list[str]  # of what the model was shown
    texts: list[Texts]


@dataclass(frozen=True)
class Gallery:
    """Both sides of retrieval, embedded."""

    captions: list[str]
    texts: Side
    visuals: Side


def default_task(split: Split, heads: Sequence[str]) -> str | None:
    """The task on which a model with these heads is scored during training, if there is one."""
    for task, head in HEAD_OF_TASK.items():
        if head in heads and not lacks(split, head):
            # Pictures of one class share a caption, so retrieval among them could only be luck.
            return "classification" if head == "itc" and classes.holds_classes(split) else task
    return None


def shuffled_records(count: int) -> Indices:
    """Whose pictures each record gets in a control. It is one cycle, so none keeps its own."""
    others, order = np.arange(count), np.random.default_rng(0).permutation(count)
    others[order] = np.roll(order, 1)
    return others


class Evaluator:
    """One model on one split. On many hosts, all make the same calls and get the same results."""

    def __init__(
        self,
        run: Runner,
        split: Split,
        task: str,
        shuffle_pictures: bool = False,
        shuffle_ocr: bool = False,
        frames: int = 0,
        run_ocr: bool = False,
    ) -> None:
        """A shuffle is a control: it gives each record another's pictures, or only their OCR.

        With `run_ocr`, a model that reads scene text gets it from OCR if none has read the split.
        """
        if task == "captioning":
            check_captioning(run)
        else:
            run.require(HEAD_OF_TASK[task], f"The {task} task")
        needs = lacks(split, HEAD_OF_TASK[task])
        has_classes = task == "classification" and CLASS_COLUMN in split.columns
        if has_classes or task == "captioning":  # these can do without captions
            needs = "" if split.counts["frames"].all() else "pictures"
        if needs:
            raise UserError(
                f"{split.name} does not suit {task}, which needs {needs}. Check --task."
            )
        self.run, self.split, self.task = run, split, task
        self.frames = run.clip_length(frames)
        reading = run.config.scene_text
        # Under aggregation the image token sees the words too, through the fusion token.
        needs_words = reading is not None and not (reading.late and reading.ranking == "image")
        self.runs_ocr = run_ocr and needs_words and not split.ocr_done
        self._reader = SplitReader(split)
        own, others = np.arange(len(split)), shuffled_records(len(split))
        self._pictures_of = others if shuffle_pictures else own
        self._words_of = others if shuffle_pictures or shuffle_ocr else own

    def __call__(self) -> Result:
        return getattr(self, self.task)()

    @cached_property
    def visuals(self) -> Visuals:
        vectors = np.empty((len(self.split), self.run.config.embedding_width), np.float32)
        fingerprints: dict[int, str] = {}
        is_clip = self.split.counts["frames"][self._pictures_of] > 1
        for records in (np.flatnonzero(~is_clip), np.flatnonzero(is_clip)):
            if len(records):
                vectors[records], inputs = self._embed_visuals(records)
                fingerprints.update(zip(records.tolist(), inputs, strict=True))
        in_order = [fingerprints[record] for record in range(len(self.split))]
        return Visuals(vectors, in_order, self._reader.all_texts())

    def embed(self, positives: Positives = "picture", paragraphs: bool = False) -> Gallery:
        """With `paragraphs`, a record's captions are joined into one query."""
        queries = [record.captions for record in self.visuals.texts]
        if paragraphs:
            queries = [[" ".join(captions)] if captions else [] for captions in queries]
        captions = [caption for each in queries for caption in each]
        owners = np.repeat(np.arange(len(queries)), list(map(len, queries)))
        vectors = self._encoder.texts(captions), self._visual_vectors()
        if positives == "as_trained":
            identities = self._tokens(captions), self.visuals.fingerprints
            return Gallery(captions, *sides(*vectors, owners, *identities))
        spellings = captions if positives == "caption" else None
        return Gallery(captions, *sides(*vectors, owners, spellings))

    def with_query_bank(self, gallery: Gallery, bank: Sequence[str]) -> Gallery:
        """The gallery, with its hubs marked down by their nearness to these captions."""
        penalty = penalties(gallery.visuals.vectors, self._encoder.texts(bank))
        return replace(gallery, visuals=replace(gallery.visuals, penalty=penalty))

    def retrieval(self, gallery: Gallery | None = None, shortlist: int = 0) -> Result:
        """With `shortlist`, the ITM head puts that many top hits in order again."""
        gallery = gallery or self.embed()
        texts, visuals = gallery.texts, gallery.visuals
        t2v, v2t = rank(texts, visuals)
        if shortlist:
            matched = partial(self._match_logits, gallery.captions)
            t2v = rerank(t2v, texts, visuals, shortlist, matched)
            v2t = rerank(v2t, visuals, texts, shortlist, lambda visual, text: matched(text, visual))
        scores = recalls("t2v", t2v) | recalls("v2t", v2t)
        mean = np.mean([scores[f"{way}_r{k}"] for way in ("t2v", "v2t") for k in RECALL_AT])
        counts = {"texts": len(texts.vectors), "visuals": len(visuals.vectors)}
        twins = {
            "texts": count_twins(texts, texts.labels.indices),
            "visuals": count_twins(visuals, np.arange(len(visuals.vectors))),
        }
        return Result(scores | counts, float(mean), gallery.captions, twins=twins)

    def class_names(self, given: Mapping[str, str] | None = None) -> dict[str, str]:
        """What prompts call each class. The classes are those `given`, or else the split's."""
        labels = sorted({classes.class_of(record) for record in self.visuals.texts})
        if given is None:
            return {label: classes.default_name(label) for label in labels}
        if missing := [label for label in labels if label not in given]:
            raise UserError(
                f"--class_names lacks {len(missing):,} of the classes in {self.split.name}, the "
                f"first being {missing[0]!r:.80}."
            )
        return dict(given)

    def classification(
        self, templates: Sequence[str] = (classes.SLOT,), names: Mapping[str, str] | None = None
    ) -> Result:
        """Zero-shot: each picture gets the class whose prompts are nearest to it."""
        classes.class_of(self._reader.texts_of(0))  # refuses most unsuited splits before the work
        names = self.class_names(names)
        labels, spelt = list(names), list(names.values())
        if len(labels) < 2:
            raise UserError(f"{self.split.name} has only one class, so there is nothing to choose.")
        number_of = {label: number for number, label in enumerate(labels)}
        records = self.visuals.texts
        truth = np.array([number_of[classes.class_of(record)] for record in records])
        vectors = classes.class_vectors(self.run, spelt, templates)
        pictures, candidates = sides(self.visuals.vectors, vectors, truth)

        ranks, _ = rank(pictures, candidates)
        sizes, hits = np.bincount(truth), np.bincount(truth, weights=ranks.within(1))
        per_class = {labels[n]: 100 * float(hits[n] / sizes[n]) for n in np.flatnonzero(sizes)}
        scores = {
            "top1": 100 * float(ranks.within(1).mean()),
            "top5": 100 * float(ranks.within(5).mean()),
            "mean_per_class": float(np.mean(list(per_class.values()))),
            "classes": len(labels),
            "visuals": len(records),
        }
        guesses = map(np.argmax, scores_by_query(pictures, candidates, ranks.queries))
        predictions = [
            {"id": record.id, "class": labels[right], "prediction": labels[guess]}
            for record, right, guess in zip(records, truth, guesses, strict=True)
        ]
        texts = classes.prompts(spelt, templates)
        twins = {"classes": count_twins(candidates, np.arange(len(labels)))}
        return Result(scores, scores["top1"], texts, predictions, per_class, twins)

    def vqa(self) -> Result:
        counts = self.split.counts["questions"]
        owners, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts

        def pair(row: int) -> tuple:
            record = int(owners[row])
            question = self._reader.read(record).questions[row - firsts[record]]
            return self._frames(record), *self.run.text(question.text)

        blocks = self.run.blocks("vqa", pair, len(owners))  # all logits would take gigabytes
        answers = [self.run.config.answers[best] for b in blocks for best in b.argmax(axis=1)]
        questions = [question for each in self._reader.all_texts() for question in each.questions]
        texts = [question.text for question in questions]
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
        scores = {"accuracy": accuracy, "questions": len(earned)}
        return Result(scores, accuracy, texts, predictions)

    def nlvr2(self) -> Result:
        def pair(record: int) -> tuple:
            statement = self._reader.read(record).captions[0]
            return self._frames(record, count=2), *self.run.text(statement)

        guesses = self.run("nlvr2", pair, len(self.split)).argmax(axis=1)
        records = self._reader.all_texts()
        accuracy = 100 * float(np.mean(guesses == [record.label for record in records]))
        predictions = [
            {"identifier": record.id, "label": bool(guess)}
            for record, guess in zip(records, guesses, strict=True)
        ]
        scores = {"accuracy": accuracy, "statements": len(records)}
        return Result(scores, accuracy, [record.captions[0] for record in records], predictions)

    def captioning(self, beams: int = BEAMS) -> Result:
        """Every picture gets a caption, and those that have references are scored."""
        captions = write_captions(self.run, lambda n: (self._frames(n),), len(self.split), beams)
        pairs = list(zip(self._reader.all_texts(), captions, strict=True))
        predictions = [
            {"image_id": coco_image_id(record.id), "caption": caption} for record, caption in pairs
        ]
        texts = [reference for record, _ in pairs for reference in record.captions]
        if not texts:
            return Result({"visuals": len(pairs)}, None, texts, predictions)
        written = [words_of(caption) for record, caption in pairs if record.captions]
        references = [
            list(map(words_of, record.captions)) for record, _ in pairs if record.captions
        ]
        scores = {
            "cider": 100 * float(np.mean(cider(written, references))),
            "bleu4": 100 * bleu4(written, references),
            "visuals": len(written),
        }
        return Result(scores, scores["cider"], texts, predictions)

    def shown(self, record: int) -> Visual:
        """The frames and the scene text that the dual encoder is given for a record."""
        stored = self._reader.read(int(self._pictures_of[record])).frames
        words = self._reader.read(int(self._words_of[record])).scene_text
        return Visual(shown_frames(stored, self.frames), None if self.runs_ocr else words)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.run, unit_length=False)  # ViSTA ranks by its average as it is

    def _visual_vectors(self) -> Float[np.ndarray, "records *frames width"]:
        """What retrieval compares the texts with."""
        return self.visuals.vectors

    def _tokens(self, captions: Sequence[str]) -> list[bytes]:
        tokens_of = {each: self.run.text(each)[0].tobytes() for each in set(captions)}
        return [tokens_of[each] for each in captions]

    def _match_logits(
        self, captions: Sequence[str], texts: Indices, visuals: Indices
    ) -> Float[np.ndarray, "pairs"]:
        """The ITM head's logit for "matched", which the release adds to the dot product.

        Pairs that are the same to the model are scored once, so that they tie.
        """
        first_visuals = first_alike(self.visuals.fingerprints)[visuals]
        pairs = np.stack([first_visuals, first_alike(self._tokens(captions))[texts]], axis=1)
        distinct, row_of = np.unique(pairs, axis=0, return_inverse=True)

        def pair(row: int) -> tuple:
            visual, text = distinct[row]
            return self._frames(visual), *self.run.text(captions[text])

        logits = self.run("itm", pair, len(distinct))[:, 1]
        if not np.isfinite(logits).all():
            raise UserError("The ITM head gives scores that are not finite. Leave out --rerank.")
        return logits[row_of]

    def _embed_visuals(self, records: Indices) -> Embedded:
        """Of records that all have one shape."""
        return self._encoder.visuals(lambda row: self.shown(records[row]), len(records))

    def _frames(self, record: int, count: int = 1) -> np.ndarray:
        """What the fusion encoder is given: one frame, or NLVR2's two pictures."""
        own = self._reader.read(int(self._pictures_of[record]))
        return self.run.frames(own.frames[:count] if count > 1 else [own.middle_frame])
