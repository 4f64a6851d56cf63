"""Answers queries for the Python API, the command and the page alike."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Visual
from vlmo_jax.inference.own_similarity import own_scores
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import is_video_file
from vlmo_jax.objectives.base import Objective
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.querying.finder import NO_SCALE, Finder, Match
from vlmo_jax.search.querying.hit import Hit
from vlmo_jax.search.querying.strength import weak_below
from vlmo_jax.search.querying.written import Scale
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.filters import EVERYTHING, Filter
from vlmo_jax.search.store.nearest import Query
from vlmo_jax.search.store.segments import MEDIA_SUFFIXES, Segment, Stamp, frames_of
from vlmo_jax.search.store.words import match_words

MAX_HITS, MAX_QUERY = 10_000, 10_000  # the second in characters
SHORTLIST = 50  # hits that an objective's own similarity scores again

State = Literal["ok", "gone", "changed"]


class Searcher(NamedTuple):
    """An index at one moment, with its model."""

    store: Store
    find: Finder
    embedder: Embedder

    @property
    def shortlist(self) -> int:
        """How many of the first hits `rescore` looks at."""
        return SHORTLIST if self.embedder.run.similarity else 0

    def by_words(self, text: str, top: int, only: Filter = EVERYTHING) -> list[Match]:
        if not isinstance(text, str) or not text.strip():
            raise UserError("A query must be some words, and this one is empty.")
        if len(text) > MAX_QUERY:
            raise UserError(f"A query can have {MAX_QUERY:,} characters, not {len(text):,}.")
        allowed = self.find.allowed_by(only)
        words = match_words(self.store, text, self.find.size)
        scale = self._scale() if words else NO_SCALE
        query = self.embedder.text(text)
        matches = self.find(query, top, words, scale, self.find.penalties, allowed)
        return list(map(self._on_disk, matches))

    def by_vector(self, vector: Query, top: int, only: Filter = EVERYTHING) -> list[Match]:
        return list(map(self._on_disk, self.find(vector, top, allowed=self.find.allowed_by(only))))

    def count_strong(self, matches: list[Match]) -> int:
        """How many of the hits for some words are not weak. Those come first."""
        threshold = weak_below(self.embedder)
        if self.find.penalties is not None:  # a query bank lowers every score
            threshold -= float(self.find.penalties[-1])  # which is their mean
        return sum(match.score >= threshold for match in matches)

    def notices(self) -> list[str]:
        """What to know of the index, whatever the query."""
        if not (wanted := self.store.header.unfinished):
            return []
        held = sum(self.find.counts)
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

    def rescore(self, matches: list[Match], text: str) -> list[Match]:
        """Sorts the first hits by the similarity that the model's objective brings, if it has one.

        That reads no words, so a hit that has some keeps its place, as does one that has gone.
        """
        first = enumerate(matches[: self.shortlist])
        places = [n for n, each in first if not each.words and self.state(each.segment) == "ok"]
        if not places:
            return matches
        chosen = [matches[place] for place in places]

        def read(number: int) -> Visual:
            segment, least_side = chosen[number].segment, self.embedder.run.least_side
            frames = self.store.header.frames
            return Visual(frames_of(self.path(segment), segment, frames, least_side))

        is_clip = [match.segment.start is not None for match in chosen]
        (scores,) = own_scores(self.embedder.run, [text], read, is_clip).scores
        for match, score in zip(chosen, scores.tolist(), strict=True):
            match.score = score
        moved = dict(zip(places, sorted(chosen, key=lambda match: -match.score), strict=True))
        return [moved.get(place, match) for place, match in enumerate(matches)]

    def hit(self, match: Match) -> Hit:
        segment, folder = match.segment, self.store.header.folder
        file, *copies = (os.path.join(folder, name) for name in [segment.name, *match.copies])
        span = segment.start, segment.end
        return Hit(file, match.score, *span, match.words, tuple(copies), segment.page, segment.tile)

    def path(self, segment: Segment) -> Path:
        return Path(self.store.header.folder, segment.name)

    def state(self, segment: Segment) -> State:
        """Only the very file that was indexed is "ok", and not a link put in its place since."""
        file = self.path(segment)
        try:
            is_same = Stamp.of(file) == segment.stamp and file.suffix.lower() in MEDIA_SUFFIXES
        except OSError:
            return "gone"
        return "ok" if is_same else "changed"

    def _scale(self) -> Scale:
        nonsense = float(self.find.centre @ self.embedder.nonsense)
        return Scale(self.embedder.temperature, nonsense, weak_below(self.embedder))

    def _on_disk(self, match: Match) -> Match:
        """A hit stands for its copies that are still there, and is one of them if it can be."""
        if not match.copies:
            return match
        own, twins = match.segment, [match.segment]
        for name in match.copies:
            segments = self.store.segments_of(name).values()
            twins += [each for each in segments if each.place == own.place][:1]
        if there := [each for each in twins if self.state(each) == "ok"]:
            match.segment, match.copies = there[0], [each.name for each in there[1:]]
            if match.clip and match.clip.name not in match.copies:
                match.clip = None
        return match


class Follower:
    """Keeps a Searcher up to date while its index is changed, moved to new files or rebuilt."""

    def __init__(
        self,
        index: Path,
        checkpoint: str,
        exact: bool,
        dtype: str = "auto",
        objectives: Sequence[Objective] = (),
    ) -> None:
        self._exact, self._dtype, self._lock = exact, dtype, threading.Lock()
        self._index = index.absolute()  # the program may change its working folder
        self._objectives = objectives
        store = Store(self._index)
        find = Finder(store, exact)
        _ = find.nearest  # so that a damaged index is refused now
        embedder = Embedder.of(index, store.header, checkpoint, dtype, objectives)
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
                embedder = Embedder.of(self._index, store.header, "", self._dtype, self._objectives)
            self._searcher = Searcher(store, find, embedder)
            self._fingerprint = store.header.fingerprint
            return self._searcher


def check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or not least <= count <= MAX_HITS:
        raise UserError(f"{name} must be from {least} to {MAX_HITS:,}, not {count!r}.")
