"""An open index, as users hold it."""

import os
from pathlib import Path

from vlmo_jax.console import log
from vlmo_jax.media.pictures import Picture
from vlmo_jax.search.querying.hit import Hit
from vlmo_jax.search.querying.searcher import Follower, Searcher, check_count


def open_index(
    index: str | os.PathLike,
    checkpoint: str | os.PathLike = "",
    exact: bool = False,
    *,
    dtype: str = "auto",
) -> "Index":
    """Opens an index with its own model. `checkpoint` says where that is, if it has moved.

    With `exact`, a large index too compares a query with every vector. `dtype` is as for `load`.
    """
    return Index(Follower(Path(index).expanduser(), os.fspath(checkpoint), exact, dtype))


class Index:
    """Made by `open_index`. It follows the index as `vlmo index` changes that."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def search(self, text: str, top: int = 10, rerank: int = 0) -> list[Hit]:
        """The best hits for the words, best first. It warns if the model cannot read them all.

        A score is a cosine, but for what the index's `ocr` adds and its `query_bank` takes.
        `rerank` looks again at so many hits, and at least `top`, and adds the ITM head's logit.
        """
        check_count("top", top, 1)
        check_count("rerank", rerank, 0)
        searcher = self._searcher()
        matches = searcher.by_words(text, max(top, rerank))
        if rerank:
            matches = searcher.rerank(matches, text)
        for notice in searcher.embedder.notices(text):
            log.warning(notice)
        return [searcher.hit(match) for match in matches[:top]]

    def search_like(self, example: Picture, top: int = 10) -> list[Hit]:
        """The hits most like a picture, or like a video file as a whole."""
        check_count("top", top, 1)
        searcher = self._searcher()
        return [searcher.hit(each) for each in searcher.find(searcher.example_vector(example), top)]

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
