"""An open index, as users hold it."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from vlmo_jax.console import log
from vlmo_jax.media.pictures import Picture
from vlmo_jax.objectives.base import Objective
from vlmo_jax.search.querying.hit import Hit
from vlmo_jax.search.querying.searcher import Follower, Searcher, check_count
from vlmo_jax.search.store.filters import Filter


def open_index(
    index: str | os.PathLike,
    checkpoint: str | os.PathLike = "",
    exact: bool = False,
    *,
    dtype: str = "auto",
    objectives: Sequence[Objective] = (),
) -> "Index":
    """Opens an index with its own model. `checkpoint` says where that is, if it has moved.

    With `exact`, a large index too compares a query with every vector. `dtype` is as for `load`.
    If one of `objectives` brings its own similarity, that sorts the first 50 hits for words again.
    """
    folder = Path(index).expanduser()
    return Index(Follower(folder, os.fspath(checkpoint), exact, dtype, objectives))


class Index:
    """Made by `open_index`. It follows the index as `vlmo index` changes that."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def search(
        self,
        text: str,
        top: int = 10,
        rerank: int = 0,
        *,
        folder: str | os.PathLike = "",
        after: str | date = "",
        before: str | date = "",
        kind: str = "",
    ) -> list[Hit]:
        """The best hits for the words, best first. It warns if the model cannot read them all.

        A score is a cosine, but for what written words add and the index's `query_bank` takes.
        Words in double quotes are matched as written.
        `rerank` looks again at so many hits, and at least `top`, and adds the ITM head's logit.

        Hits can be held to a `folder` within the indexed one, to files taken on the day `after` or
        later and earlier than `before`, and to the `kind` "photo", "video" or "page". A date may be
        text: "2024-05-17", or "2024-05" or "2024" for its first day.
        """
        check_count("top", top, 1)
        check_count("rerank", rerank, 0)
        searcher = self._searcher()
        count, only = max(top, rerank), Filter(os.fspath(folder), after, before, kind)
        matches = searcher.by_words(text, max(count, searcher.shortlist), only)
        matches = searcher.rescore(matches, text)[:count]
        if rerank:
            matches = searcher.rerank(matches, text)
        for notice in searcher.embedder.notices(text):
            log.warning(notice)
        return [searcher.hit(match) for match in matches[:top]]

    def search_like(
        self,
        example: Picture,
        top: int = 10,
        *,
        folder: str | os.PathLike = "",
        after: str | date = "",
        before: str | date = "",
        kind: str = "",
    ) -> list[Hit]:
        """The hits most like a picture, or like a video file as a whole. Filters are `search`'s."""
        check_count("top", top, 1)
        searcher, only = self._searcher(), Filter(os.fspath(folder), after, before, kind)
        matches = searcher.by_vector(searcher.example_vector(example), top, only)
        return list(map(searcher.hit, matches))

    def serve(self, host: str = "127.0.0.1", port: int = 7860) -> None:
        """Serves the search page until it is interrupted. In Colab it shows below the cell.

        The printed address has a token, without which nothing is served.
        """
        from vlmo_jax.search.web.server import serve  # only this needs the `web` extra

        serve(self._follower, host, port)

    def _searcher(self) -> Searcher:
        searcher = self._follower.current()
        for notice in searcher.notices():
            log.warning(notice)
        return searcher
