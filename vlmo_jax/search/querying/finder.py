"""From a query's vector, and the words that matched, to the best segments. It needs no model."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from jaxtyping import Float

from vlmo_jax.search.querying import twins
from vlmo_jax.search.querying.written import Scale
from vlmo_jax.search.store.database import Counts, Store
from vlmo_jax.search.store.filters import Allowed, allowed_by, upper_folders
from vlmo_jax.search.store.hubs import Penalties, read_penalties
from vlmo_jax.search.store.nearest import Approximate, Exact, Query, cells_file, is_approximate
from vlmo_jax.search.store.segments import Segment
from vlmo_jax.search.store.words import WordMatch

MAX_WORD_MATCHES = 10_000  # that are scored beside the nearest vectors
NO_SCALE = Scale(temperature=0, nonsense=0)  # for a search that has no words
SAMPLE = 1000  # vectors that stand for the whole index


@dataclass
class Match:
    """A segment that was found, with its twins folded into it."""

    segment: Segment
    vector: Float[np.ndarray, "width"]  # of the twin that matched best, as are the scores
    cosine: float
    score: float  # the cosine, with what words, a query bank and re-ranking change
    words: tuple[str, ...] = ()
    copies: list[str] = field(default_factory=list)  # file names, the clip's among them
    clip: Segment | None = None  # of a Live Photo


class Finder:
    """Searches one revision of a store.

    It loads nothing until it is needed, since a running `vlmo index` makes revision after revision,
    and most requests to the server are only for a thumbnail.
    """

    def __init__(self, store: Store, exact: bool = False) -> None:
        self.store, self._exact = store, exact
        self._revision, self._cells = store.revision(), cells_file(store)
        self._had_cells = self._cells.exists()
        self.allowed_by = lru_cache(8)(partial(allowed_by, store))
        store.read_header()  # after the revision is noted, so that no change is missed

    @cached_property
    def nearest(self) -> Approximate | Exact:
        kind = Approximate if is_approximate(self.store) and not self._exact else Exact
        return kind(self.store)

    @cached_property
    def penalties(self) -> Penalties | None:
        return read_penalties(self.store)

    @cached_property
    def size(self) -> int:
        return self.store.state()[0]

    @cached_property
    def centre(self) -> Float[np.ndarray, "width"]:
        """The mean of a random sample of the vectors, which is the same for the same index."""
        ids = self.store.column("SELECT id FROM segments ORDER BY name, start, page, tile_end")
        sample = np.random.default_rng(0).choice(ids, min(SAMPLE, len(ids)), replace=False)
        return self.store.segments(sample.tolist())[1].mean(axis=0)

    @cached_property
    def counts(self) -> Counts:
        return self.store.counts()

    @cached_property
    def folders(self) -> list[str]:
        return upper_folders(self.store)

    def is_stale(self) -> bool:
        """Whether `vlmo index` has saved something since."""
        return self._revision != self.store.revision() or self._had_cells != self._cells.exists()

    def __call__(
        self,
        query: Query,
        count: int,
        words: Mapping[int, WordMatch] = {},
        scale: Scale = NO_SCALE,
        penalties: Penalties | None = None,
        allowed: Allowed | None = None,
    ) -> list[Match]:
        """Best first. A score is the exact cosine, or what `words` make of it, less the penalty."""
        words = {id: each for id, each in words.items() if _is_allowed(id, allowed)}
        with_words = heapq.nlargest(MAX_WORD_MATCHES, words, key=lambda id: words[id].evidence)
        asked = count + 1
        while True:
            nearest = self.nearest.candidates(query, asked, penalties, allowed).tolist()
            scored = self._score(query, nearest + with_words, words, scale, penalties)
            matches = self._fold(_best_tiles(scored), allowed)
            # Twins take up places, so look further until the nearest alone make one hit too many.
            # That one also shows that the last hit has all its copies.
            is_enough = len(matches) - len(set(with_words) - set(nearest)) > count
            if is_enough or len(nearest) < asked:
                return [self._with_clips(match) for match in matches[:count]]
            asked *= 4

    def _score(
        self,
        query: Query,
        ids: list[int],
        words: Mapping[int, WordMatch],
        scale: Scale,
        penalties: Penalties | None,
    ) -> list[Match]:
        segments, vectors = self.store.segments(ids)
        cosines = (vectors * query).sum(axis=1).tolist()  # `@` would round by the number of rows
        matches = []
        for (id, segment), vector, cosine in zip(segments.items(), vectors, cosines, strict=True):
            found = words.get(id, WordMatch())
            penalty = 0 if penalties is None else float(penalties.take(id, mode="clip"))
            score = scale.score(cosine, found, bool(segment.page)) - penalty
            matches.append(Match(segment, vector, cosine, score, found.words))
        return sorted(matches, key=lambda match: -match.score)

    def _fold(self, matches: list[Match], allowed: Allowed | None) -> list[Match]:
        """A Live Photo's clip gives way to its still, and then copies to the best of them."""
        if not matches:
            return []
        vectors = np.stack([match.vector for match in matches])
        for place, match in enumerate(matches):
            still = twins.still_of(self.store, match.segment)
            if still and _is_allowed(still, allowed):
                segments, stored = self.store.segments([still])
                if segments:  # unless it has just been forgotten
                    match.segment, vectors[place] = segments[still], stored[0]
        places = twins.originals([match.segment for match in matches], vectors)
        for match, place in zip(matches, places, strict=True):
            original, name = matches[place], match.segment.name
            if name != original.segment.name and name not in original.copies:
                original.copies.append(name)
        return [matches[place] for place in sorted(set(places))]

    def _with_clips(self, match: Match) -> Match:
        own = twins.clips_of(self.store, match.segment.name)
        others = [clip for name in match.copies for clip in twins.clips_of(self.store, name)]
        match.clip = next(iter(own + others), None)
        match.copies += [clip.name for clip in own + others]
        return match


def _is_allowed(id: int, allowed: Allowed | None) -> bool:
    return allowed is None or bool(allowed[min(id, len(allowed) - 1)])


def _best_tiles(matches: list[Match]) -> list[Match]:
    """A long picture is one hit, with its best score. It shows the part that has the most words."""
    parts: dict[Segment, list[Match]] = {}
    for match in matches:
        parts.setdefault(match.segment._replace(tile=None), []).append(match)
    return [replace(max(each, key=_shows_words), score=each[0].score) for each in parts.values()]


def _shows_words(match: Match) -> tuple[int, bool]:
    """The whole picture has the words of all its tiles, but is too small to read them in."""
    return len(match.words), bool(match.words and match.segment.tile)
