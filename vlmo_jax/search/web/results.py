"""Hits as the JSON routes give them, and the way back from a hit's id to its file.

An id spells a file's name and a place in it. So a bookmark outlives a rebuilt index, and an open
tab never shows another file under an old id. It is looked up in the index, and is never a path.
"""

import base64
import os
from dataclasses import asdict
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.search.querying.finder import Match
from vlmo_jax.search.querying.searcher import Searcher
from vlmo_jax.search.store.filters import Filter
from vlmo_jax.search.store.segments import Segment
from vlmo_jax.search.store.words import query_words
from vlmo_jax.search.wording import part, printable, span

Json = dict[str, Any]

MAP_WORDS = 24  # that the page offers of a query
PROBLEMS = {
    "gone": "This file was moved or deleted after it was indexed. Run `vlmo index` again.",
    "changed": "This file was edited after it was indexed. Run `vlmo index` again.",
}


class NotFound(UserError):
    """What was asked for is not there, or no longer."""


def id_of(segment: Segment) -> str:
    name = base64.urlsafe_b64encode(os.fsencode(segment.name)).decode().rstrip("=")
    return f"{name}.{round(1000 * segment.place)}"


def look_up(searcher: Searcher, id: str) -> tuple[int, Segment]:
    """The store's own id and the segment. Of a file's segments it is the nearest."""
    try:
        name, thousandths = id.split(".")
        segments = searcher.store.segments_of(os.fsdecode(base64.urlsafe_b64decode(name + "==")))
        place = int(thousandths) / 1000
        return min(segments.items(), key=lambda item: abs(item[1].place - place))
    except (ValueError, OverflowError) as error:
        raise NotFound("This file is not in the index. Search again.") from error


def describe_index(searcher: Searcher) -> Json:
    header = searcher.store.header
    return {
        "folder": printable(header.folder),
        **searcher.find.counts._asdict(),
        "folders": searcher.find.folders,
        "checkpoint": header.checkpoint,
        "width": header.width,
        "ocr": header.ocr,
        "can_rerank": "itm" in searcher.embedder.run.config.heads,
    }


def search_words(
    searcher: Searcher, text: str, only: Filter, offset: int, top: int, rerank: int
) -> Json:
    """Only the first `rerank` hits are re-ranked, so that the order is the same on every page."""
    matches = searcher.by_words(text, max(offset + top + 1, rerank, searcher.shortlist), only)
    strong = searcher.count_strong(matches)  # before anything puts the scores on another scale
    if offset < max(rerank, searcher.shortlist):
        matches = searcher.rescore(matches, text)
    if offset < rerank:
        readable: list[Match] = []
        stale: list[Match] = []
        for match in matches[:rerank]:
            (readable if searcher.state(match.segment) == "ok" else stale).append(match)
        matches[:rerank] = searcher.rerank(readable, text) + stale
    page = page_of(searcher, matches, offset, top)
    for place, hit in enumerate(page["hits"], offset):
        hit["weak"] = place >= strong
    notices = page["notices"] + searcher.embedder.notices(text)
    return page | {"notices": notices, "query_words": query_words(text)[:MAP_WORDS]}


def page_of(searcher: Searcher, matches: list[Match], offset: int, top: int) -> Json:
    hits = [_describe(searcher, match) for match in matches[offset : offset + top]]
    more = len(matches) > offset + top
    return {"hits": hits, "more": more, "notices": searcher.notices(), "query_words": []}


def _describe(searcher: Searcher, match: Match) -> Json:
    segment, hit = match.segment, searcher.hit(match)
    state = searcher.state(segment)
    return asdict(hit) | {
        "id": id_of(segment),
        "name": printable(segment.name),
        "time": span(segment.start, segment.end),
        "part": part(segment.page, segment.tile),
        "taken": segment.taken,
        "cosine": match.cosine,
        "weak": None,
        "copies": [printable(name) for name in match.copies],
        "clip": match.clip and id_of(match.clip),
        "state": state,
        "problem": PROBLEMS.get(state),
    }
