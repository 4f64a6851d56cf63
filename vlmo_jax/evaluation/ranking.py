"""Ranks both ways from one sweep over the matrix of scores, a tile at a time, on a device.

    1. The few tiles that hold a match give each query the score of its best right answer.
    2. Every tile counts, by rows and by columns, the candidates above that score and level with it.

Both steps take their scores from one program. Were the right answers scored by another, its
rounding could put them first for a model whose vectors are all but equal.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from vlmo_jax.evaluation.recall import Ranks
from vlmo_jax.evaluation.similarity import BLOCK, ScoredSide, Side, frames_of, similarity
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.compute import Compute

TILE = 1024  # the most vectors along each side of a tile
WORTH_COMPILING = 2**26  # dot products; with fewer, compiling takes longer than it saves
NONE = -1  # in place of a twin

AnyArray = np.ndarray | Array
Scores = Float[AnyArray, "queries candidates"]
Matches = Bool[AnyArray, "queries candidates"]


class Strip(NamedTuple):
    """The items along one side of a tile, with what is known so far of each as a query."""

    penalty: Float[AnyArray, "items"]
    twin: Int[AnyArray, "items"]
    best_score: Float[AnyArray, "items"]  # of a right answer
    best_twin: Int[AnyArray, "items"]  # of that answer
    counts: Int[AnyArray, "items 3"]  # above, tied and right, as in `Ranks`


Step = Callable[[Scores, Matches | None, Strip, Strip], Strip]


def rank(texts: Side, visuals: Side) -> tuple[Ranks, Ranks]:
    """Of the texts among the visuals, and of the visuals among the texts."""
    if isinstance(texts, ScoredSide):
        return _of_known_scores(texts, visuals), _of_known_scores(visuals, texts)
    frames = frames_of(visuals.vectors)
    compiled = len(texts.vectors) * len(visuals.vectors) * frames >= WORTH_COMPILING
    score, both_ways = _on_the_device() if compiled else (similarity, _both_ways)
    height, width = _strip_size(texts, TILE), _strip_size(visuals, max(1, TILE // frames))
    strips = _strips(texts, height), _strips(visuals, width)
    (text_vectors, rows), (visual_vectors, columns) = jax.device_put(strips) if compiled else strips

    for step in (_find_best, _count):
        for i, j, matches in _tiles(texts, visuals, height, width):
            if step is _count or matches is not None:
                # A lower precision would make ties of scores that differ.
                with jax.default_matmul_precision("highest"):
                    scores = score(text_vectors[i], visual_vectors[j])
                jax.block_until_ready(columns[j - 1])  # or tiles would pile up in the queue
                rows[i], columns[j] = both_ways(step, scores, matches, rows[i], columns[j])
    return _ranks([each.counts for each in rows]), _ranks([each.counts for each in columns])


def _of_known_scores(queries: Side, gallery: Side) -> Ranks:
    size, counts = max(1, BLOCK // len(gallery.vectors)), []
    for start in range(0, len(queries.vectors), size):
        scores = queries.vectors[start : start + size]
        matches = (queries.labels[start : start + size] @ gallery.labels.T).toarray()
        best = np.where(matches, scores, -np.inf).max(axis=1, keepdims=True)
        tied = scores == best
        counts.append(np.stack([x.sum(axis=1) for x in (scores > best, tied, tied & matches)], 1))
    return _ranks(counts)


def _find_best(scores: Scores, matches: Matches | None, queries: Strip, gallery: Strip) -> Strip:
    xp = scores.__array_namespace__()
    of_matches = xp.where(matches, scores - gallery.penalty, -np.inf)
    score, twin = of_matches.max(axis=1), gallery.twin[of_matches.argmax(axis=1)]
    better = score > queries.best_score
    return queries._replace(
        best_score=xp.where(better, score, queries.best_score),
        best_twin=xp.where(better, twin, queries.best_twin),
    )


def _count(scores: Scores, matches: Matches | None, queries: Strip, gallery: Strip) -> Strip:
    xp = scores.__array_namespace__()
    scores, best = scores - gallery.penalty, queries.best_score[:, None]
    # A product may round a cell by its place, so twins are known by their number.
    tied = (scores == best) | (gallery.twin == queries.best_twin[:, None])
    above = (scores > best) & ~tied
    right = xp.zeros_like(tied[:, :1]) if matches is None else tied & matches
    counts = xp.stack([each.sum(axis=1) for each in (above, tied, right)], axis=1)
    return queries._replace(counts=queries.counts + counts)


def _both_ways(
    step: Step, scores: Scores, matches: Matches | None, texts: Strip, visuals: Strip
) -> tuple[Strip, Strip]:
    transposed = None if matches is None else matches.T
    return step(scores, matches, texts, visuals), step(scores.T, transposed, visuals, texts)


@cache
def _on_the_device() -> tuple[Callable[..., Any], Callable[..., Any]]:
    options = compiler_options(jax.default_backend(), Compute())
    return (
        jax.jit(similarity, compiler_options=options),
        jax.jit(_both_ways, static_argnums=0, compiler_options=options),
    )


def _strip_size(side: Side, most: int) -> int:
    """All strips have one size, which is compiled once. This one pads the last by least."""
    return math.ceil(len(side.vectors) / math.ceil(len(side.vectors) / most))


def _strips(side: Side, size: int) -> tuple[list[np.ndarray], list[Strip]]:
    """The vectors, and all else. Padding has an infinite penalty, so it beats no one."""
    count = len(side.vectors)

    def cut(array: np.ndarray, padding: float) -> list[np.ndarray]:
        *whole, last = np.split(array, range(size, count, size))
        lacking = np.full((size - len(last), *array.shape[1:]), padding, array.dtype)
        return [*whole, np.concatenate([last, lacking])]

    penalties = cut(np.full(count, side.penalty, np.float32), np.inf)
    twins = cut(side.twins.astype(np.int32), NONE)
    best = np.full(size, -np.inf, np.float32), np.full(size, NONE, np.int32)
    counts = np.zeros((size, 3), np.int32)
    strips = [Strip(*each, *best, counts) for each in zip(penalties, twins, strict=True)]
    return cut(np.asarray(side.vectors, np.float32), 0), strips


def _tiles(
    texts: Side, visuals: Side, height: int, width: int
) -> Iterator[tuple[int, int, Matches | None]]:
    """Each tile's row and column, and its matches if it has any."""
    members = visuals.labels.T.tocsr()
    for i, top in enumerate(range(0, len(texts.vectors), height)):
        of_row = (texts.labels[top : top + height] @ members).tocsc()
        for j, left in enumerate(range(0, len(visuals.vectors), width)):
            matches = of_row[:, left : left + width]
            matches.resize(height, width)
            yield i, j, matches.toarray(order="C") if matches.nnz else None


def _ranks(counts: Sequence[Int[AnyArray, "items 3"]]) -> Ranks:
    above, tied, right = np.concatenate(counts).T
    queries = np.flatnonzero(right)
    return Ranks(queries, above[queries], tied[queries], right[queries])
