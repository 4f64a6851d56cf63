"""Search by picture: each query picture, such as a customer's photo, looks for its record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.evaluation.tasks.base import Result, Task, add_graded_scores
from vlmo_jax.evaluation.tasks.retrieval import note_small_gallery, ranked

if TYPE_CHECKING:
    from vlmo_jax.evaluation.direction import Direction
    from vlmo_jax.evaluation.exam import Exam
    from vlmo_jax.evaluation.similarity import Side


@dataclass
class PictureQueries(Task):
    """Recalls and the median rank, as `p2v_r1` and so on. The headline is the recalls' mean."""

    name = "pictures"
    shared_flags = ("frames", "dimensions", "predictions")
    headlines = ("p2v_r1", "p2v_r5", "p2v_r10", "p2v_medr", "mean_recall", "ndcg10", "map", "mrr")
    score_keys = ("p2v_r1", "p2v_medr", "queries", "visuals")

    def check_model(self, exam: Exam) -> None:
        """A lone vision tower will do, and the encoder refuses towers that have no vectors."""
        exam.run.refuse_own_similarity(f"The {self.name} task")

    def lacks(self, exam: Exam) -> str:
        return "" if exam.split.has_query_pictures else "query pictures"

    def score(self, exam: Exam) -> Result:
        direction, size = _search(exam), len(exam.split)
        result = ranked([direction])
        result.scores |= {"queries": len(direction.owners), "visuals": size}
        exam.describe_visuals(result.note)
        note_small_gallery(result, size)
        return result

    def add_slow_scores(self, result: Result) -> None:
        add_graded_scores(result)


def _search(exam: Exam) -> Direction:
    """A picture that is paired with several records is one query, with several right answers."""
    from vlmo_jax.evaluation.direction import Direction, Items
    from vlmo_jax.evaluation.ranking import rank
    from vlmo_jax.evaluation.similarity import Side, sides
    from vlmo_jax.inference.encoder import Visual
    from vlmo_jax.inference.repeats import first_alike
    from vlmo_jax.inference.small_vectors import shortened

    split, counts = exam.split, exam.split.counts["query_pictures"]
    owners = np.repeat(np.arange(len(split)), counts)  # of each pair
    numbers = np.concatenate([np.arange(count) for count in counts])  # among its record's

    def read(pair: int) -> Visual:
        return Visual([exam.read(int(owners[pair])).query_pictures[numbers[pair]]], words=())

    visuals, shown = exam.visuals()
    vectors, asked = exam.encoder.visuals(read, len(owners))
    pairs, gallery = sides(shortened(vectors, exam.dimensions), visuals, owners, asked, shown)
    firsts = np.unique(first_alike(asked))
    queries = Side(pairs.vectors[firsts], pairs.labels[firsts])
    queries, gallery = _without_itself(queries, gallery, [asked[n] for n in firsts], shown)

    def show(query: int) -> Visual:  # for a report, so it keeps no model in memory
        return Visual([split[owners[firsts[query]]].query_pictures[numbers[firsts[query]]]], ())

    ids = [record.id for record in exam.all_texts()]
    names = [f"{ids[owners[pair]]}#query={numbers[pair]}" for pair in firsts]
    title = f"image to {'video' if split.has_clips else 'image'}"
    both = Items(queries, names, show), Items(gallery, ids, exam.viewer())
    return Direction("p2v", title, *both, rank(queries, gallery)[0], owners[firsts], ids)


def _without_itself(
    queries: Side, gallery: Side, asked: Sequence[str], shown: Sequence[str]
) -> tuple[Side, Side]:
    """A query that is in the gallery too would always find itself first, so that hit goes last."""
    from vlmo_jax.evaluation.similarity import Side, scored_sides
    from vlmo_jax.inference.repeats import first_alike

    if set(asked).isdisjoint(shown):
        return queries, gallery
    pictures = first_alike([*asked, *shown])
    is_itself = pictures[: len(asked), None] == pictures[len(asked) :]
    is_right = (queries.labels @ gallery.labels.T).toarray()
    scores = (queries.vectors @ gallery.vectors.T)[:, gallery.twins]
    scores[is_itself & ~is_right] = -2  # below any cosine
    return scored_sides(Side(scores, queries.labels), Side(scores.T, gallery.labels))
