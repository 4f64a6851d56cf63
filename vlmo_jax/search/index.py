"""An open index, and its hits."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import is_video, read_clip
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.folder import read_segment
from vlmo_jax.search.nearest import Approximate, Exact, Query, cells_file, is_approximate
from vlmo_jax.search.store import Store

MAX_HITS, MAX_QUERY = 10_000, 10_000  # the second in characters


class Hit(NamedTuple):
    file: str
    score: float
    start: float | None = None  # of a video's segment, in seconds
    end: float | None = None

    def picture(self) -> Image.Image:
        """The picture, upright, or the middle frame of the video's segment."""
        return read_segment(self.file, self.start, self.end, 1)[0]


def open_index(
    index: str | os.PathLike, checkpoint: str | os.PathLike = "", exact: bool = False
) -> "Index":
    """Opens an index with its own model. `checkpoint` says where that is, if it has moved.

    With `exact`, a large index too compares a query with every vector.
    """
    store = Store(Path(index).expanduser())
    return Index(Finder(store, exact), Embedder.of(store, os.fspath(checkpoint)))


class Finder:
    """From a query's vector to hits. It follows the store as `vlmo index` changes that."""

    def __init__(self, store: Store, exact: bool = False) -> None:
        self.store, self.exact = store, exact
        self._load()

    def _load(self) -> None:
        self._revision, self._cells = self.store.revision(), cells_file(self.store)
        self._had_cells = self._cells.exists()
        kind = Approximate if is_approximate(self.store) and not self.exact else Exact
        self.nearest: Approximate | Exact = kind(self.store)

    def __call__(self, query: Query, count: int) -> dict[int, Hit]:
        """By id, best first. Scores come from the stored vectors, so they are always exact."""
        if (self._revision, self._had_cells) != (self.store.revision(), self._cells.exists()):
            self._load()
        found, vectors = self.store.segments(self.nearest.candidates(query, count).tolist())
        scores = (vectors * query).sum(axis=1).tolist()  # `@` would round by the number of rows
        hits = {
            id: Hit(os.path.join(self.store.header.folder, each.name), score, each.start, each.end)
            for (id, each), score in zip(found.items(), scores, strict=True)
        }
        return _best(hits, count)


class Index:
    """Made by `open_index`."""

    def __init__(self, find: Finder, embedder: Embedder) -> None:
        self._find, self._embedder = find, embedder

    def search(self, text: str, top: int = 10, rerank: int = 0) -> list[Hit]:
        """The best hits for the words, best first. A score is a cosine.

        `rerank` looks again at so many hits, and at least `top`, and adds the ITM head's logit.
        """
        return list(by_words(self._find, self._embedder, text, top, rerank).values())

    def search_like(self, example: Picture, top: int = 10) -> list[Hit]:
        """The hits most like a picture, or like a video file as a whole."""
        _check_count("top", top, 1)
        frames: Sequence[Picture] = [example]
        if isinstance(example, str | os.PathLike) and is_video(example):
            frames = read_clip(example, self._find.store.header.frames)
        query = self._embedder.visuals([self._embedder.row(frames)])[0]
        return list(self._find(query, top).values())

    def serve(self, host: str = "127.0.0.1", port: int = 7860) -> None:
        """Serves the search page until it is interrupted."""
        from vlmo_jax.search.server import serve

        serve(self._find, self._embedder, host, port)


def by_words(
    find: Finder, embedder: Embedder, text: str, top: int, rerank: int = 0
) -> dict[int, Hit]:
    _check_count("top", top, 1)
    _check_count("rerank", rerank, 0)
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_QUERY:
        raise UserError(f"A query must be some words, of at most {MAX_QUERY:,} characters.")
    if rerank:
        embedder.run.require("itm", "Re-ranking")
    hits = find(embedder.text(text), max(top, rerank))
    if not rerank or not hits:
        return hits
    try:
        logits = embedder.matched(map(Hit.picture, hits.values()), len(hits), text).tolist()
    except UserError as error:
        raise UserError(f"{error} Re-ranking reads the files: run `vlmo index` again.") from error
    pairs = zip(hits.items(), logits, strict=True)
    return _best({id: hit._replace(score=hit.score + logit) for (id, hit), logit in pairs}, top)


def _best(hits: dict[int, Hit], count: int) -> dict[int, Hit]:
    return dict(sorted(hits.items(), key=lambda item: -item[1].score)[:count])


def _check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or not least <= count <= MAX_HITS:
        raise UserError(f"{name} must be from {least} to {MAX_HITS:,}, not {count!r}.")
