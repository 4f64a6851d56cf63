"""Captioning, scored by CIDEr and BLEU-4 against each picture's own captions."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.evaluation.caption_scores import bleu4, cider, coco_image_id, words_of
from vlmo_jax.evaluation.paired import Marks
from vlmo_jax.evaluation.tasks.base import Result, Task, flag

if TYPE_CHECKING:
    from vlmo_jax.evaluation.exam import Exam


@dataclass
class Captioning(Task):
    """Every picture gets a caption, and those that have references are scored."""

    name = "captioning"
    head = "caption"
    shared_flags = ("predictions", "shuffle_ocr")
    headlines = ("cider", "bleu4")
    score_keys = ("visuals", "beams")
    prediction_keys = ("image_id", "caption")  # as COCO's tools take them

    beams: int = flag(0, "search with so many beams, and not in the model's own way.")

    def check_model(self, exam: Exam) -> None:
        from vlmo_jax.inference.captioner import check_captioning

        check_captioning(exam.run)

    def lacks(self, exam: Exam) -> str:
        return exam.lacks_pictures()

    def score(self, exam: Exam) -> Result:
        from vlmo_jax.inference.captioner import beams_of, write_captions

        beams = beams_of(exam.run.config, self.beams)
        captions = write_captions(exam.run, exam.picture_row, exam.is_clip, beams)
        pairs = list(zip(exam.all_texts(), captions, strict=True))
        written = [words_of(caption) for record, caption in pairs if record.captions]
        references = [
            list(map(words_of, record.captions)) for record, _ in pairs if record.captions
        ]
        scores: dict[str, float] = {"visuals": len(pairs)}
        marks = {}
        if written:
            earned = cider(written, references)
            marks["cider"] = Marks(np.array(earned), np.arange(len(earned)))
            scores = {
                "cider": 100 * fmean(earned),
                "bleu4": 100 * bleu4(written, references),
                "visuals": len(written),
            }
        predictions = [
            {"image_id": coco_image_id(record.id), "caption": caption} for record, caption in pairs
        ]
        texts = [reference for record, _ in pairs for reference in record.captions]
        result = Result(scores, scores.get("cider"), texts, predictions, marks=marks)

        result.note(f"beams: {beams}" if beams else "by consensus", beams=beams)
        length = exam.run.config.fused_text_length
        if cut := exam.percent_cut(texts, length):
            result.note(f"{cut:.3g}% of references longer than the model's {length} tokens")
        if 0 < len(written) < len(pairs):
            result.note(f"{len(pairs) - len(written)} without a reference, which are not scored")
        if len(written) == 1:
            result.note("only one picture, so CIDEr is 0 for any model")
        return result
