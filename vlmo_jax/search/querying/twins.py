"""Finds the files that show one moment: copies, and a Live Photo's still and clip."""

import os
import posixpath
from collections.abc import Sequence

import numpy as np

from vlmo_jax.search.store.database import Store, Vectors
from vlmo_jax.search.store.segments import Segment

SAME_FROM = 0.9999  # the cosine of two copies' vectors, which differ by rounding alone
RECENT = 32  # copies rank side by side, so only so many earlier segments are compared
STILL_SUFFIXES, CLIP_SUFFIXES = (".heic", ".heif", ".jpg", ".jpeg"), (".mov", ".mp4")
CLIP_ENDING = "_HEVC"  # which some exports add to the clip's name
LIVE_SECONDS = 5  # a Live Photo's clip has about 3


def still_of(store: Store, segment: Segment) -> int | None:
    """If the segment is of a short clip beside a photo of the same name, that photo's id."""
    if segment.end is None or segment.end > LIVE_SECONDS:
        return None
    if not _is_live_clip(store, segment.name):
        return None
    stem = posixpath.splitext(segment.name)[0].removesuffix(CLIP_ENDING)
    return min(_named(store, stem, STILL_SUFFIXES), default=None)


def clips_of(store: Store, name: str) -> list[Segment]:
    """The other way round: the first segment of each clip that belongs to this photo."""
    stem, suffix = posixpath.splitext(name)
    if suffix.lower() not in STILL_SUFFIXES:
        return []
    clips = _named(store, stem, CLIP_SUFFIXES) | _named(store, stem + CLIP_ENDING, CLIP_SUFFIXES)
    return [each for each in clips.values() if each.start == 0 and _is_live_clip(store, each.name)]


def originals(segments: Sequence[Segment], vectors: Vectors) -> list[int]:
    """For each of the ranked segments, the place of the first that it copies, or else its own.

    A copy has the same vector and place in its file, and the same size or the same name. The
    vector alone would not do, since the model cannot tell two pages of small print apart.
    """
    firsts: dict[tuple, list[int]] = {}  # the places of the originals, by span and size or name
    places = []
    for place, segment in enumerate(segments):
        name = posixpath.basename(segment.name).lower()
        keys = [(segment.place, segment.end, each) for each in (segment.stamp.size, name)]
        earlier = np.array([each for key in keys for each in firsts.get(key, [])[-RECENT:]], int)
        same = earlier[vectors[earlier] @ vectors[place] >= SAME_FROM]
        places.append(int(same.min(initial=place)))
        if not same.size:
            for key in keys:
                firsts.setdefault(key, []).append(place)
    return places


def _is_live_clip(store: Store, name: str) -> bool:
    if not name.lower().endswith(CLIP_SUFFIXES):
        return False
    return all((each.end or 0) <= LIVE_SECONDS for each in store.segments_of(name).values())


def _named(store: Store, stem: str, suffixes: tuple[str, ...]) -> dict[int, Segment]:
    first, beyond = os.fsencode(f"{stem}."), os.fsencode(f"{stem}/")  # "/" follows "." in ASCII
    found = store.segments_where("name >= ? AND name < ?", first, beyond)
    return {id: each for id, each in found.items() if each.name[len(stem) :].lower() in suffixes}
