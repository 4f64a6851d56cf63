"""Both sides of retrieval, embedded and ready to be ranked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array, eye_array

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.direction import Direction, Items
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.qrels import Qrels
from vlmo_jax.evaluation.query_bank import penalties
from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.recall import Ranks
from vlmo_jax.evaluation.reranking import rerank
from vlmo_jax.evaluation.similarity import Indices, Side, count_twins, scored_sides, sides
from vlmo_jax.inference.fused import Pairs
from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.pipeline.record import Record

# What matches a caption: its own picture; any picture with a caption spelt alike; or, as in the
# loss, any picture with a caption of the same tokens, and any copy of such a picture.
Positives = Literal["picture", "caption", "as_trained"]


@dataclass(frozen=True)
class Gallery:
    """A split's captions, and its pictures or clips."""

    exam: Exam
    ids: list[str]  # of the records
    captions: list[str]
    owners: Indices  # the record of each caption
    shown: list[str]  # a digest of what the model was shown of each visual
    texts: Side
    visuals: Side
    grades: csr_array | None = None  # captions x visuals, from qrels
    bank_size: int = 0  # captions in the query bank

    @classmethod
    def of(
        cls,
        exam: Exam,
        positives: Positives = "picture",
        paragraphs: bool = False,
        weight_frames: bool = False,
        qrels: Qrels | None = None,
    ) -> "Gallery":
        """With `paragraphs`, a record's captions are joined into one query.

        With `weight_frames`, each query pools a clip anew, from the frames that are most like it.
        `qrels` name the queries and their right answers.
        """
        if weight_frames:
            _check_separate_frames(exam)
        # Qrels that do not fit the split should not wait for its pictures.
        judged = qrels and qrels.on(exam.all_texts(), exam.split.name)
        if not exam.run.similarity:
            visuals, shown = exam.visuals_by_frame() if weight_frames else exam.visuals()
        records = exam.all_texts()
        captions, grades, owners = judged or _own_queries(records, paragraphs)
        if exam.run.similarity:
            texts, shown = exam.own_scores(captions)
            visuals = texts.T
        else:
            texts = exam.texts(captions)

        if grades is not None:
            each_its_own = eye_array(len(captions), dtype=bool, format="csr")
            both = Side(texts, each_its_own), Side(visuals, grades.T.astype(bool).tocsr())
        elif positives == "as_trained":
            both = sides(texts, visuals, owners, _tokens(exam, captions), shown)
        else:
            both = sides(texts, visuals, owners, captions if positives == "caption" else None)
        both = scored_sides(*both) if exam.run.similarity else both
        return cls(exam, [each.id for each in records], captions, owners, shown, *both, grades)

    def with_query_bank(self, bank: Sequence[str]) -> "Gallery":
        """With its hubs marked down by their nearness to these captions."""
        penalty = penalties(self.visuals.vectors, self.exam.texts(bank))
        return replace(self, visuals=replace(self.visuals, penalty=penalty), bank_size=len(bank))

    def ranks(self, shortlist: int = 0) -> tuple[Ranks, Ranks]:
        """Text to visual, and back. The ITM head puts a `shortlist` of top hits in order again."""
        texts, visuals, logits = self.texts, self.visuals, self._match_logits
        t2v, v2t = rank(texts, visuals)
        if shortlist:
            t2v = rerank(t2v, texts, visuals, shortlist, logits)
            v2t = rerank(v2t, visuals, texts, shortlist, lambda visual, text: logits(text, visual))
        return t2v, v2t

    def directions(self, shortlist: int = 0) -> tuple[Direction, Direction]:
        t2v, v2t = self.ranks(shortlist)
        texts = Items(self.texts, self.captions)
        visuals = Items(self.visuals, self.ids, self.exam.viewer())
        kind, records = "video" if self.exam.split.has_clips else "image", np.arange(len(self.ids))
        return (
            Direction(
                "t2v", f"text to {kind}", texts, visuals, t2v, self.owners, self.ids, self.grades
            ),
            Direction("v2t", f"{kind} to text", visuals, texts, v2t, records, self.ids),
        )

    def twins(self) -> dict[str, int]:
        """How many items of each side tie with one that is no match of the same things."""
        return {
            "texts": count_twins(self.texts, self.texts.labels.indices),
            "visuals": count_twins(self.visuals, np.arange(len(self.shown))),
        }

    def _match_logits(self, texts: Indices, visuals: Indices) -> Float[np.ndarray, "pairs"]:
        """The ITM head's logit for "matched", which the release adds to the dot product.

        Pairs that are the same to the model are scored once, so that they tie.
        """
        first_texts = first_alike(_tokens(self.exam, self.captions))[texts]
        pairs = np.stack([first_alike(self.shown)[visuals], first_texts], axis=1)
        distinct, row_of = np.unique(pairs, axis=0, return_inverse=True)
        return self._pairs.matched(*distinct.T)[row_of, 1]

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs(self.exam.run, self.exam.picture_row, self.exam.is_clip, self.captions)


def _own_queries(records: Sequence[Record], paragraphs: bool) -> tuple[list[str], None, Indices]:
    """The records' captions, with no grades, and the record of each."""
    queries = [record.captions for record in records]
    if paragraphs:
        queries = [(" ".join(captions),) if captions else () for captions in queries]
    owners = np.repeat(np.arange(len(queries)), list(map(len, queries)))
    return [caption for each in queries for caption in each], None, owners


def _tokens(exam: Exam, captions: Sequence[str]) -> list[bytes]:
    tokens_of = {each: exam.run.text(each)[0].tobytes() for each in set(captions)}
    return [tokens_of[each] for each in captions]


def _check_separate_frames(exam: Exam) -> None:
    exam.run.refuse_own_similarity("--weight_frames")
    if not exam.split.has_clips:
        raise UserError(f"--weight_frames needs clips, and {exam.split.name} has none.")
    if exam.run.config.vision_side.stack.time_layers:
        raise UserError(
            "--weight_frames needs a vector for each frame by itself, and this model attends "
            "across frames. Leave it out."
        )
