"""An evaluation as one HTML page, which holds its pictures and has no script.

The page is built as a tree, so a caption is only ever text in it.
"""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

import numpy as np

from vlmo_jax.evaluation.direction import Direction, Hits, Items
from vlmo_jax.evaluation.paired import Interval
from vlmo_jax.evaluation.signature import GREEN, REPORT_START
from vlmo_jax.evaluation.similarity import Indices
from vlmo_jax.evaluation.tasks.base import Result
from vlmo_jax.evaluation.thumbnails import thumbnail
from vlmo_jax.inference.encoder import Visual

WORST, CHANGED, HITS = 20, 10, 5
LONGEST_TEXT = 400  # characters
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = f"""
:root {{ color-scheme: light dark; --line: #8885; --faint: light-dark(#595959, #b0b0b0); }}
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 68rem; margin: auto; padding: 1rem; }}
h1, p, figcaption, .words {{ overflow-wrap: anywhere; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: .2rem .6rem; text-align: right; border-bottom: 1px solid var(--line); }}
th:first-child {{ text-align: left; }}
summary {{ font-size: 1.1rem; font-weight: 600; cursor: pointer; padding: .5rem 0; }}
article {{ border-top: 1px solid var(--line); padding: .6rem 0; }}
article p {{ margin: .3rem 0; }}
figure {{ margin: 0; min-width: 0; }}
figcaption, .faint {{ color: var(--faint); font-size: .8rem; }}
img, .words {{ display: block; box-sizing: border-box; width: 100%; border: 3px solid #0000; }}
.words {{ background: #8882; padding: .3rem; font-size: .85rem; }}
.row {{ display: grid; gap: .5rem; grid-template-columns: repeat(auto-fill, minmax(8.4rem, 1fr)); }}
.right :is(img, .words) {{ border-color: {GREEN}; }}
.better {{ color: light-dark(#0b7a3b, #5fd394); font-weight: 600; }}
.worse {{ color: light-dark(#c0261c, #ff8a80); font-weight: 600; }}
"""


class Subject(NamedTuple):
    """One model in a report."""

    checkpoint: str
    heading: str
    result: Result


def report_page(model: Subject, baseline: Subject | None, changes: Mapping[str, Interval]) -> str:
    title = f"Evaluation of {model.checkpoint or 'a model'}"
    body = _tag("body", _tag("h1", title), _tag("p", model.heading))
    if baseline:
        named = ", ".join(filter(None, [baseline.checkpoint, baseline.heading]))
        body.append(_tag("p", f"Baseline: {named}"))
    body.extend(_scores(model.result, baseline and baseline.result, changes))
    for number, direction in enumerate(model.result.directions):
        body.extend(_sections(direction, baseline and baseline.result.directions[number]))
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy"}, content=POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", STYLE),
    )
    page = Element("html", lang="en")
    page.extend([head, body])
    # A file's name may hold bytes that are not UTF-8.
    return REPORT_START + tostring(page, "unicode", "html").encode(errors="replace").decode() + "\n"


def _scores(
    ours: Result, theirs: Result | None, changes: Mapping[str, Interval]
) -> Iterator[Element]:
    yield _tag("h2", "Scores")
    header = (
        ["score", "baseline", "model", "change (95% interval)"] if theirs else ["score", "model"]
    )
    table = _tag("table", _tag("tr", *(_tag("th", each) for each in header)))
    for name in sorted(ours.scores, key=lambda x: isinstance(ours.scores[x], int)):  # counts last
        scores = (each.scores[name] for each in (theirs, ours) if each)
        cells = [_tag("td", f"{x:,}" if isinstance(x, int) else f"{x:.1f}") for x in scores]
        if change := changes.get(name):
            kind = "better" if change.low > 0 else "worse" if change.high < 0 else ""
            cells.append(_tag("td", f"{change:+.1f}", kind=kind))
        elif theirs:
            cells.append(_tag("td"))
        table.append(_tag("tr", _tag("th", name), *cells))
    yield table
    if theirs:
        words = "A change in bold has an interval that leaves out 0. Any other may be noise."
        yield _tag("p", words, kind="faint")


def _sections(ours: Direction, theirs: Direction | None) -> Iterator[Element]:
    """Queries are counted here by their row in `ranks`, which is the same for both models."""
    yield _tag("h2", ours.title.capitalize())
    cards, places = _Cards(ours, theirs), ours.ranks.places()
    if theirs:
        # The step from rank 2 to rank 1 matters more than that from 200 to 100.
        gain = 1 / places - 1 / theirs.ranks.places()
        for title, verb, change in [("Gained", "better", gain), ("Lost", "worse", -gain)]:
            words = f"{title}: {(change > 0).sum():,} of {len(places):,} queries rank {verb}"
            yield _section(words, cards(_largest(change, CHANGED), compared=True))
    words = f"Worst: {(places > 1).sum():,} of {len(places):,} queries do not rank first"
    yield _section(words, cards(_largest(places - 1, WORST), compared=False))


def _largest(values: np.ndarray, count: int) -> Indices:
    """The places of at most so many, all above 0."""
    first = np.argsort(-values, kind="stable")[:count]
    return first[values[first] > 0]


def _section(title: str, cards: Sequence[Element]) -> Element:
    section = _tag("details", _tag("summary", title), *cards)
    section.set("open", "")
    return section


class _Cards:
    """Draws queries of one direction, each with its right answer and its first hits."""

    def __init__(self, ours: Direction, theirs: Direction | None) -> None:
        self._ours, self._theirs = ours, theirs
        self._picture = cache(_picture_address)

    def __call__(self, rows: Indices, compared: bool) -> list[Element]:
        """If they are `compared`, the baseline's hits are shown too."""
        ours, theirs, queries = self._ours, self._theirs, self._ours.ranks.queries[rows]
        cards = []
        found = zip(queries, ours.ranks.places()[rows], ours.hits(queries, HITS), strict=True)
        for query, place, hits in found:
            words = "" if ours.queries.show else _cut(ours.queries.names[query])
            card = _tag("article", _tag("p", _tag("b", words)))
            card.extend(self._hits(f"Rank {place:g}", query, hits))
            cards.append(card)
        if theirs:
            found = zip(
                queries, theirs.ranks.places()[rows], theirs.hits(queries, HITS), strict=True
            )
            for card, (query, place, hits) in zip(cards, found, strict=True):
                line, row = self._hits(f"The baseline's rank: {place:g}", query, hits)
                card.extend([line, row] if compared else [line])
        return cards

    def _hits(self, title: str, query: int, hits: Hits) -> tuple[Element, Element]:
        asked, gallery, row = self._ours.queries, self._ours.gallery, _tag("div", kind="row")
        if asked.show:
            row.append(self._figure(asked, query, "query"))
        for place, (hit, score, right) in enumerate(zip(*hits[:3], strict=True), start=1):
            label = f"#{place}, {score:.3f}{', right' if right else ''}"
            row.append(self._figure(gallery, hit, label, right))
        if not hits.right.any():
            row.append(self._figure(gallery, hits.answer, "right answer", right=True))
        return _tag("p", title, kind="faint"), row

    def _figure(self, items: Items, number: int, label: str, right: bool = False) -> Element:
        name = _cut(items.names[number])
        if items.show:
            shown = Element("img", src=self._picture(items.show, int(number)), alt=name, title=name)
            label = f"{label}: {name[-40:]}"
        else:
            shown = _tag("div", name, kind="words")
        return _tag("figure", shown, _tag("figcaption", label), kind="right" if right else "")


def _picture_address(show: Callable[[int], Visual], number: int) -> str:
    thumbnail(*show(number)).save(file := io.BytesIO(), "WEBP", quality=60)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


def _tag(name: str, *content: Element | str, kind: str = "") -> Element:
    """Any text comes first. `kind` is its class."""
    element = Element(name, {"class": kind} if kind else {})
    element.text = "".join(each for each in content if isinstance(each, str))
    element.extend(each for each in content if not isinstance(each, str))
    return element
