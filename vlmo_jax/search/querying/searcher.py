"""Answers queries for the Python API, the command and the page alike."""

import os
import threading
from pathlib import Path
from typing import NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import is_video_file
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.querying.finder import Finder, Match
from vlmo_jax.search.querying.hit import Hit
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.nearest import Query
from vlmo_jax.search.store.segments import Segment
from vlmo_jax.search.store.words import match_words

MAX_HITS, MAX_QUERY = 10_000, 10_000  # the second in characters
# What a rare word adds to a score. `benchmarks/search_quality.py --choose` tries others.
WORD_LOGITS = 12.0


class Searcher(NamedTuple):
    """An index at one moment, with its model."""

    store: Store
    find: Finder
    embedder: Embedder

    def by_words(self, text: str, top: int) -> list[Match]:
        if not isinstance(text, str) or not text.strip():
            raise UserError("A query must be some words, and this one is empty.")
        if len(text) > MAX_QUERY:
            raise UserError(f"A query can have {MAX_QUERY:,} characters, not {len(text):,}.")
        words = match_words(self.store, text, self.find.size) if self.store.header.ocr else {}
        bonus = WORD_LOGITS * self.embedder.temperature
        return self.find(self.embedder.text(text), top, words, bonus, self.find.penalties)

    def notices(self) -> list[str]:
        """What to know of the index, whatever the query."""
        if not (wanted := self.store.header.unfinished):
            return []
        held = sum(self.find.pictures_and_videos)
        lack = f"it has {held:,} of {wanted:,} files" if held < wanted else "hits may be missing"
        return [f"This index is half built: {lack}. Let `vlmo index` finish, or run it again."]

    def example_vector(self, example: Picture) -> Query:
        """Of a picture, or of a video file as a whole."""
        frames: list[Picture] = [example]
        if is_video_file(example):
            frames = [*self.embedder.run.clip(example, self.store.header.frames)]
        return self.embedder.visual(frames)

    def rerank(self, matches: list[Match], text: str) -> list[Match]:
        """Adds the ITM head's logit to each score, and sorts again."""
        self.embedder.run.require_head("itm", "Re-ranking")
        if not matches:
            return []
        hits = list(map(self.hit, matches))
        try:
            logits = self.embedder.matched(lambda n: hits[n].picture(), len(hits), text).tolist()
        except UserError as error:
            advice = "Re-ranking reads the files: run `vlmo index` again."
            raise UserError(f"{error} {advice}") from error
        for match, logit in zip(matches, logits, strict=True):
            match.score += logit
        return sorted(matches, key=lambda match: -match.score)

    def hit(self, match: Match) -> Hit:
        segment, folder = match.segment, self.store.header.folder
        file, *copies = (os.path.join(folder, name) for name in [segment.name, *match.copies])
        return Hit(file, match.score, segment.start, segment.end, match.words, tuple(copies))

    def path(self, segment: Segment) -> Path:
        return Path(self.store.header.folder, segment.name)


class Follower:
    """Keeps a Searcher up to date while its index is changed, moved to new files or rebuilt."""

    def __init__(self, index: Path, checkpoint: str, exact: bool, dtype: str = "auto") -> None:
        self._exact, self._dtype, self._lock = exact, dtype, threading.Lock()
        self._index = index.absolute()  # the program may change its working folder
        store = Store(self._index)
        find = Finder(store, exact)
        _ = find.nearest  # so that a damaged index is refused now
        embedder = Embedder.of(index, store.header, checkpoint, dtype)
        self._searcher = Searcher(store, find, embedder)
        self._fingerprint = store.header.fingerprint

    def current(self) -> Searcher:
        with self._lock:
            store, find, embedder = self._searcher
            if store.is_replaced():
                store = Store(self._index)
            elif not find.is_stale():
                return self._searcher
            find = Finder(store, self._exact)
            if store.header.fingerprint not in (self._fingerprint, embedder.fingerprint):
                embedder = Embedder.of(self._index, store.header, dtype=self._dtype)
            self._searcher = Searcher(store, find, embedder)
            self._fingerprint = store.header.fingerprint
            return self._searcher


def check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or not least <= count <= MAX_HITS:
        raise UserError(f"{name} must be from {least} to {MAX_HITS:,}, not {count!r}.")
