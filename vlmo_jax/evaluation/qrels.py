"""Graded relevance: how well each of some pictures answers each query."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.sparse import csr_array

from vlmo_jax.data.tables.headers import NoColumn
from vlmo_jax.data.tables.rows import read_rows
from vlmo_jax.data.text_files import read_lines, reading
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.record import Record

MOST_BYTES = 2**28
FORMS = (
    "Qrels are a table with the columns query, image and relevance, or lines of "
    "`QUERY_ID 0 PICTURE_ID GRADE`, as TREC writes them."
)
TREC_LINE = re.compile(r"([^,;]\S*)\s+(?:0|Q0)\s+(\S+)\s+(-?[\d.]+)")
QUERY_IDS = ("query_id", "query-id", "qid")
COLUMNS = {
    "query": ("query", "text", "caption", *QUERY_IDS),
    "file": (
        "image",
        "file",
        "picture",
        "video",
        "doc_id",
        "docid",
        "corpus_id",
        "corpus-id",
        "id",
    ),
    "relevance": ("relevance", "grade", "score", "rel"),
}

Grades = Mapping[str, Mapping[str, float]]  # by query, and then by picture


class Judgement(NamedTuple):
    """One row of qrels, as it was written."""

    place: str
    query: Any
    picture: Any
    grade: Any
    by_id: bool  # whether the query has to be the id of a caption


class Judged(NamedTuple):
    """The queries that qrels put to a split."""

    texts: list[str]
    grades: csr_array  # queries x records, which holds only grades above 0
    owners: Int[np.ndarray, "queries"]  # the record that each is graded highest for


@dataclass(frozen=True)
class Qrels:
    """Judgements that have been read, and not yet held against a split."""

    grades: Grades
    by_id: bool

    @classmethod
    def read(cls, source: str | os.PathLike | Grades) -> "Qrels":
        """From a file, or from a dict as pytrec_eval takes it."""
        rows = _of_dict(source) if isinstance(source, Mapping) else _of_file(source)
        grades: dict[str, dict[str, float]] = defaultdict(dict)
        by_id = False
        for row in rows:
            query, picture = _text(row.query), _text(row.picture)
            if not query or not picture:
                raise UserError(f"{row.place} needs both a query and a picture.")
            grade, by_id = _grade(row), row.by_id
            if grades[query].setdefault(picture, grade) != grade:
                raise UserError(
                    f"{row.place} gives {picture!r:.80} a second grade for {query!r:.80}. Keep one."
                )
        if not any(grade for each in grades.values() for grade in each.values()):
            raise UserError(f"The qrels hold no grade above 0. {FORMS}")
        return cls(grades, by_id)

    def on(self, records: Sequence[Record], split: str) -> Judged:
        texts, number_of = self._texts(records, split), _record_numbers(records)
        named = (picture for each in self.grades.values() for picture in each)
        if strangers := list(dict.fromkeys(each for each in named if each not in number_of)):
            raise UserError(
                f"The qrels name {len(strangers):,} pictures that are not in {split}, the first "
                f"being {strangers[0]!r:.200}. Its ids are like {records[0].id!r:.200}."
            )
        by_query = [
            {number_of[picture]: grade for picture, grade in each.items()}
            for each in self.grades.values()
        ]
        cells = [(row, *cell) for row, each in enumerate(by_query) for cell in each.items()]
        rows, columns, values = zip(*cells, strict=True)
        grades = csr_array((values, (rows, columns)), (len(texts), len(records)))
        grades.eliminate_zeros()
        owners = np.array([max(sorted(each), key=each.__getitem__) for each in by_query])
        return Judged(texts, grades, owners)

    def _texts(self, records: Sequence[Record], split: str) -> list[str]:
        """`ID#n` is a record's caption, counted from 0. Its only one is also plain `ID`."""
        captions: dict[str, str] = {}
        for record in records:
            own = _text(record.id)
            captions |= {f"{own}#{n}": caption for n, caption in enumerate(record.captions)}
            if len(record.captions) == 1:
                captions[own] = record.captions[0]
        others = [query for query in self.grades if query not in captions]
        if not others:
            return [captions[query] for query in self.grades]
        if self.by_id or len(others) < len(self.grades) / 2:
            raise UserError(
                f"The query {others[0]!r:.200} of the qrels is no caption's id in {split}, where "
                f"the first is {records[0].id + '#0'!r:.200}. For queries of your own, put their "
                "words in a table with the columns query, image and relevance."
            )
        return list(self.grades)


def _record_numbers(records: Sequence[Record]) -> dict[str, int]:
    """By id and, where that names only one record, by the file's name or its stem."""
    by_name = defaultdict(set)
    for number, record in enumerate(records):
        path = PurePosixPath(_text(record.id))
        by_name[path.name].add(number)
        by_name[path.stem].add(number)
    short = {name: min(numbers) for name, numbers in by_name.items() if len(numbers) == 1}
    return short | {_text(record.id): number for number, record in enumerate(records)}


def _of_dict(grades: Grades) -> Iterator[Judgement]:
    for query, of_query in grades.items():
        if not isinstance(of_query, Mapping):
            raise UserError('qrels must be like {"a red dress": {"1.jpg": 2, "7.jpg": 1}}.')
        for picture, grade in of_query.items():
            yield Judgement(f"qrels[{query!r:.80}]", query, picture, grade, by_id=False)


def _of_file(name: str | os.PathLike) -> Iterator[Judgement]:
    path = Path(name).expanduser() if isinstance(name, str | os.PathLike) else None
    if not path or not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise UserError(f"--qrels must name a file of up to {MOST_BYTES >> 20} MiB: {name!r:.200}")
    with (
        reading(path, "a file of qrels"),
        path.open(encoding="utf-8-sig", errors="replace") as file,
    ):
        first = next(filter(None, map(str.strip, file)), "")
    return _of_trec(path) if TREC_LINE.fullmatch(first) else _of_table(path)


def _of_trec(path: Path) -> Iterator[Judgement]:
    for number, line in read_lines(path):
        if len(cells := line.split()) != 4:
            raise UserError(f"{path}, row {number} has {len(cells)} cells, and not 4. {FORMS}")
        query, _, picture, grade = cells
        yield Judgement(f"{path}, row {number}", query, picture, grade, by_id=True)


def _of_table(path: Path) -> Iterator[Judgement]:
    has_words = {"query", "text", "caption"}.intersection
    try:
        for place, row in read_rows(path, COLUMNS, {}):
            by_id = not has_words(row["headers"])
            yield Judgement(place, row["query"], row["file"], row["relevance"], by_id)
    except UserError as error:
        problem = error.problem if isinstance(error, NoColumn) else error
        raise UserError(f"{problem} {FORMS}") from error


def _text(cell: Any) -> str:
    """Cells that differ only in their kind of spaces or accents are one."""
    return "" if cell is None else " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _grade(row: Judgement) -> float:
    """A negative one counts as 0, as in trec_eval."""
    try:
        grade = float(row.grade)
    except (TypeError, ValueError):
        grade = math.nan
    if not math.isfinite(grade):
        raise UserError(f"{row.place} has the grade {row.grade!r:.80}. Write a number, such as 2.")
    return max(grade, 0.0)
