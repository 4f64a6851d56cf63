"""Retrieval: each caption looks for its picture or clip, and each of those for its captions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

from vlmo_jax.data import open_datasets
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.paired import mean_of
from vlmo_jax.evaluation.qrels import Qrels
from vlmo_jax.evaluation.recall import RECALL_AT, recalls
from vlmo_jax.evaluation.tasks.base import (
    Result,
    Task,
    add_graded_scores,
    flag,
    note_cut_texts,
    note_twins,
)
from vlmo_jax.evaluation.tasks.classification import holds_classes
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.datasets import Split

if TYPE_CHECKING:
    from vlmo_jax.evaluation.direction import Direction
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.evaluation.gallery import Gallery, Positives

VALIDATED_SHORTLIST = 10


@dataclass
class Retrieval(Task):
    """Recalls and median ranks in both directions. The headline is the mean of the recalls."""

    name = "retrieval"
    takes_similarity = True
    shared_flags = ("frames", "ranking", "shuffle_ocr", "dimensions", "picture", "predictions")
    headlines = (
        *(f"{way}_{score}" for way in ("t2v", "v2t") for score in ("r1", "r5", "r10", "medr")),
        *("mean_recall", "ndcg10", "map", "mrr"),
    )
    score_keys = ("t2v_r1", "v2t_medr", "texts", "visuals")

    positives: Positives = flag(  # noqa: RUF009
        "picture", "with `caption`, identical captions match.", ["picture", "caption"]
    )
    weight_frames: bool = flag(False, "weight a clip's frames by their likeness to a text.")
    paragraphs: bool = flag(False, "join all captions of a picture or clip into one query.")
    rerank: int = flag(0, "put this many top hits in order again with the ITM head.")
    query_bank: str = flag("", "correct hubs by this dataset's training captions.")
    qrels: str = flag("", "a file of queries, with each one's graded answers.")
    data_dir: str = ""  # where the query bank is

    def __post_init__(self) -> None:
        """A mistaken name should not wait for the model."""
        self._bank: Split | None = None
        if self.query_bank:
            self._bank = open_datasets([self.query_bank], self.data_dir)[0]["train"]
        self._qrels = Qrels.read(self.qrels) if self.qrels not in ("", None) else None
        if self._qrels and (self.paragraphs or self.positives != "picture"):
            raise UserError(
                "--qrels names the queries and their answers. Leave out --positives and "
                "--paragraphs."
            )

    @classmethod
    def for_validation(cls, split: Split, model: ModelConfig, mask_duplicates: bool) -> Self | None:
        # Pictures of one class share a caption, so retrieval among them could only be luck.
        if holds_classes(split):
            return None
        # What the loss does not count as a wrong pair is a right answer.
        positives: Positives = "as_trained" if mask_duplicates else "picture"
        # Fusion layers cost little beside the towers, and may be all that learns.
        reranks = model.fusion and "itm" in model.heads
        return cls(positives=positives, rerank=VALIDATED_SHORTLIST if reranks else 0)

    def for_baseline(self, model: ModelConfig) -> Self:
        return replace(self, rerank=0) if self.rerank and "itm" not in model.heads else self

    def check_model(self, exam: Exam) -> None:
        super().check_model(exam)
        if self.rerank:
            exam.run.require_head("itm", "--rerank")
        if self._bank:
            exam.run.refuse_own_similarity("--query_bank")

    def lacks(self, exam: Exam) -> str:
        return exam.lacks_pictures() if self._qrels else super().lacks(exam)

    def add_slow_scores(self, result: Result) -> None:
        add_graded_scores(result)

    def score(self, exam: Exam) -> Result:
        return self.rank(self.embed(exam))

    def embed(self, exam: Exam) -> Gallery:
        from vlmo_jax.evaluation.gallery import Gallery
        from vlmo_jax.evaluation.query_bank import bank_captions

        if self._bank and self._bank.name == exam.split.name:
            raise UserError(
                f"The query bank {self._bank.name} is the split to be scored. Score another."
            )
        gallery = Gallery.of(exam, self.positives, self.paragraphs, self.weight_frames, self._qrels)
        if not self._bank:
            return gallery
        return gallery.with_query_bank(bank_captions(self._bank, gallery.captions, self.paragraphs))

    def rank(self, gallery: Gallery) -> Result:
        split, directions = gallery.exam.split, gallery.directions(self.rerank)
        result = ranked(directions, gallery.captions)
        result.scores |= {"texts": len(gallery.captions), "visuals": len(split)}
        boxes = gallery.exam.run.config.scene_text and split.has_scene_text
        title = f"{split.name}: top hits, right ones framed in green"
        result.draw = partial(_draw, directions[0], f"{title}, OCR in magenta" if boxes else title)
        self._describe(result, gallery)
        return result

    def _describe(self, result: Result, gallery: Gallery) -> None:
        exam, split = gallery.exam, gallery.exam.split
        exam.describe_visuals(result.note, self.weight_frames)
        if self.paragraphs:
            result.note(f"paragraphs of up to {exam.run.config.text_side.length} tokens")
        note_cut_texts(result, exam)
        if self._qrels:
            result.note(
                f"{len(gallery.captions):,} queries from qrels", qrels=len(gallery.captions)
            )
            if lost := len(gallery.captions) - len(result.directions[0].ranks.queries):
                result.note(f"{lost:,} with no right answer, which the recalls leave out")
        elif bare := int((split.counts["captions"] == 0).sum()):
            result.note(f"{bare} without a caption, which are in the gallery and are no queries")
        note_small_gallery(result, len(split))
        note_twins(result, **gallery.twins())
        if size := gallery.bank_size:
            note = f"hubs corrected by {size:,} captions of {self.query_bank}/train"
            result.note(note, query_bank=size)
        if self.rerank:
            result.note(f"top {self.rerank} re-ranked by ITM")
        if self.positives == "caption":
            result.note("identical captions match")


def note_small_gallery(result: Result, size: int) -> None:
    if size <= max(RECALL_AT):
        result.note(f"a gallery of only {size}, so any model finds each in its top {size}")


def ranked(directions: Sequence[Direction], texts: Sequence[str] = ()) -> Result:
    """The recalls of a search in any directions. Their mean is the headline."""
    scores = {
        x: score for each in directions for x, score in recalls(each.name, each.ranks).items()
    }
    marks = {name: own for each in directions for name, own in each.recall_marks().items()}
    scores["mean_recall"] = mean = fmean(scores[name] for name in marks)
    marks["mean_recall"] = mean_of(list(marks.values()))
    table = _table(directions, scores)
    return Result(scores, mean, texts, table=table, marks=marks, directions=directions)


def _table(directions: Sequence[Direction], scores: dict[str, float]) -> str:
    width = max(14, *(len(each.title) for each in directions))
    lines = [f"{'':{width}}{'queries':>9}{'R@1':>7}{'R@5':>7}{'R@10':>7}{'median rank':>13}"]
    for each in directions:
        recalls = "".join(f"{scores[f'{each.name}_r{k}']:7.1f}" for k in RECALL_AT)
        count, median = len(each.ranks.queries), scores[f"{each.name}_medr"]
        lines.append(f"{each.title:{width}}{count:9,}{recalls}{median:13g}")
    return "\n".join([*lines, f"mean recall: {scores['mean_recall']:.1f}"])


def _draw(direction: Direction, title: str, path: Path) -> None:
    from vlmo_jax.evaluation.figure import draw_hits  # Matplotlib is slow to import

    draw_hits(direction, title, path)
