"""Hits as the JSON routes give them, and the way back from a hit's id to its file.

An id spells a file's name and a time. So a bookmark outlives a rebuilt index, and an open tab
never shows another file under an old id. It is looked up in the index, and never used as a path.
"""

import base64
import os
from dataclasses import asdict
from typing import Any, Literal

from vlmo_jax.errors import UserError
from vlmo_jax.search.querying.finder import Match
from vlmo_jax.search.querying.searcher import Searcher
from vlmo_jax.search.querying.strength import is_weak
from vlmo_jax.search.store.segments import MEDIA_SUFFIXES, Segment, Stamp
from vlmo_jax.search.store.words import query_words
from vlmo_jax.search.wording import printable, span

Json = dict[str, Any]
State = Literal["ok", "gone", "changed"]

MAP_WORDS = 24  # that the page offers of a query
PROBLEMS = {
    "gone": "This file was moved or deleted after it was indexed. Run `vlmo index` again.",
    "changed": "This file was edited after it was indexed. Run `vlmo index` again.",
}


class NotFound(UserError):
    """What was asked for is not there, or no longer."""


def id_of(segment: Segment) -> str:
    name = base64.urlsafe_b64encode(os.fsencode(segment.name)).decode().rstrip("=")
    return f"{name}.{round(1000 * (segment.start or 0))}"


def look_up(searcher: Searcher, id: str) -> tuple[int, Segment]:
    """The store's own id and the segment. Of a video it is the one that starts nearest."""
    try:
        name, milliseconds = id.split(".")
        segments = searcher.store.segments_of(os.fsdecode(base64.urlsafe_b64decode(name + "==")))
        start = int(milliseconds) / 1000
        return min(segments.items(), key=lambda item: abs((item[1].start or 0) - start))
    except (ValueError, OverflowError) as error:
        raise NotFound("This file is not in the index. Search again.") from error


def state_of(searcher: Searcher, segment: Segment) -> State:
    """Only the very file that was indexed is "ok", and not a link put in its place since."""
    file = searcher.path(segment)
    try:
        is_same = Stamp.of(file) == segment.stamp and file.suffix.lower() in MEDIA_SUFFIXES
    except OSError:
        return "gone"
    return "ok" if is_same else "changed"


def describe_index(searcher: Searcher) -> Json:
    header, (pictures, videos) = searcher.store.header, searcher.find.pictures_and_videos
    return {
        "folder": printable(header.folder),
        "pictures": pictures,
        "videos": videos,
        "checkpoint": header.checkpoint,
        "width": header.width,
        "ocr": header.ocr,
        "can_rerank": "itm" in searcher.embedder.run.config.heads,
    }


def search_words(searcher: Searcher, text: str, offset: int, top: int, rerank: int) -> Json:
    """Only the first `rerank` hits are re-ranked, so that the order is the same on every page."""
    matches = searcher.by_words(text, max(offset + top + 1, rerank))
    if offset < rerank:
        readable: list[Match] = []
        stale: list[Match] = []
        for match in matches[:rerank]:
            (readable if state_of(searcher, match.segment) == "ok" else stale).append(match)
        matches[:rerank] = searcher.rerank(readable, text) + stale
    page = page_of(searcher, matches, offset, top)
    for hit, match in zip(page["hits"], matches[offset:], strict=False):
        hit["weak"] = is_weak(searcher.embedder, match)
    notices = page["notices"] + searcher.embedder.notices(text)
    return page | {"notices": notices, "query_words": query_words(text)[:MAP_WORDS]}


def page_of(searcher: Searcher, matches: list[Match], offset: int, top: int) -> Json:
    hits = [_describe(searcher, match) for match in matches[offset : offset + top]]
    more = len(matches) > offset + top
    return {"hits": hits, "more": more, "notices": searcher.notices(), "query_words": []}


def _describe(searcher: Searcher, match: Match) -> Json:
    segment, hit = match.segment, searcher.hit(match)
    state = state_of(searcher, segment)
    return asdict(hit) | {
        "id": id_of(segment),
        "name": printable(segment.name),
        "time": span(segment.start, segment.end),
        "cosine": match.cosine,
        "weak": None,
        "copies": [printable(name) for name in match.copies],
        "clip": match.clip and id_of(match.clip),
        "state": state,
        "problem": PROBLEMS.get(state),
    }
