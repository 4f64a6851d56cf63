"""Retrieval: each caption looks for its picture or clip, and each of those for its captions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

from vlmo_jax.data import open_datasets
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.recall import RECALL_AT, recalls
from vlmo_jax.evaluation.tasks.base import Result, Task, flag, note_cut_texts, note_twins
from vlmo_jax.evaluation.tasks.classification import holds_classes
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.datasets import Split

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.evaluation.gallery import Gallery, Positives

VALIDATED_SHORTLIST = 10


@dataclass
class Retrieval(Task):
    """Recalls and median ranks in both directions. The headline is the mean of the recalls."""

    name = "retrieval"
    shared_flags = ("frames", "ranking", "shuffle_ocr", "picture")
    score_keys = ("t2v_r1", "v2t_medr", "texts", "visuals")

    positives: Positives = flag(  # noqa: RUF009
        "picture", "with `caption`, identical captions match.", ["picture", "caption"]
    )
    weight_frames: bool = flag(False, "weight a clip's frames by their likeness to a text.")
    paragraphs: bool = flag(False, "join all captions of a picture or clip into one query.")
    rerank: int = flag(0, "put this many top hits in order again with the ITM head.")
    query_bank: str = flag("", "correct hubs by this dataset's training captions.")
    data_dir: str = ""  # where the query bank is

    def __post_init__(self) -> None:
        """A mistaken name should not wait for the model."""
        self._bank: Split | None = None
        if self.query_bank:
            self._bank = open_datasets([self.query_bank], self.data_dir)[0]["train"]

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

    def score(self, exam: Exam) -> Result:
        return self.rank(self.embed(exam))

    def embed(self, exam: Exam) -> Gallery:
        from vlmo_jax.evaluation.gallery import Gallery
        from vlmo_jax.evaluation.query_bank import bank_captions

        if self.rerank:
            exam.run.require_head("itm", "--rerank")
        if self._bank and self._bank.name == exam.split.name:
            raise UserError(
                f"The query bank {self._bank.name} is the split to be scored. Score another."
            )
        gallery = Gallery.of(exam, self.positives, self.paragraphs, self.weight_frames)
        if not self._bank:
            return gallery
        return gallery.with_query_bank(bank_captions(self._bank, gallery.captions, self.paragraphs))

    def rank(self, gallery: Gallery) -> Result:
        t2v, v2t = gallery.ranks(self.rerank)
        scores = recalls("t2v", t2v) | recalls("v2t", v2t)
        scores |= {"texts": len(gallery.captions), "visuals": len(gallery.exam.split)}
        mean = fmean(scores[f"{way}_r{k}"] for way in ("t2v", "v2t") for k in RECALL_AT)
        table = _table(scores, gallery.exam.split)
        result = Result(scores, mean, gallery.captions, table=table, draw=partial(_draw, gallery))
        self._describe(result, gallery)
        return result

    def _describe(self, result: Result, gallery: Gallery) -> None:
        exam, split = gallery.exam, gallery.exam.split
        exam.describe_visuals(result.note, self.weight_frames)
        if self.paragraphs:
            result.note(f"paragraphs of up to {exam.run.config.text_side.length} tokens")
        note_cut_texts(result, exam)
        if bare := int((split.counts["captions"] == 0).sum()):
            result.note(f"{bare} without a caption, which are in the gallery and are no queries")
        if (size := len(split)) <= max(RECALL_AT):
            result.note(f"a gallery of only {size}, so any model finds each in its top {size}")
        note_twins(result, **gallery.twins())
        if size := gallery.bank_size:
            note = f"hubs corrected by {size:,} captions of {self.query_bank}/train"
            result.note(note, query_bank=size)
        if self.rerank:
            result.note(f"top {self.rerank} re-ranked by ITM")
        if self.positives == "caption":
            result.note("identical captions match")


def _table(scores: dict[str, float], split: Split) -> str:
    visual = "video" if split.has_clips else "image"
    lines = [f"{'':14}{'queries':>9}{'R@1':>7}{'R@5':>7}{'R@10':>7}{'median rank':>13}"]
    for name, way, count in [
        (f"text to {visual}", "t2v", scores["texts"]),
        (f"{visual} to text", "v2t", (split.counts["captions"] > 0).sum()),
    ]:
        recalls = "".join(f"{scores[f'{way}_r{k}']:7.1f}" for k in RECALL_AT)
        lines.append(f"{name:14}{count:9,}{recalls}{scores[f'{way}_medr']:13g}")
    return "\n".join(lines)


def _draw(gallery: Gallery, path: Path) -> None:
    from vlmo_jax.evaluation.figure import draw_hits  # Matplotlib is slow to import

    draw_hits(gallery, path)
