"""The user's own data: a table of files with captions, or of files with questions."""

import io
import math
import os
import posixpath
import re
from collections.abc import Hashable, Iterator
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from vlmo_jax.data.example import Example, Stored, digest
from vlmo_jax.data.messages import listed, progress, quoted
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import folder_split, split_name
from vlmo_jax.data.tables.arrow import Embedded
from vlmo_jax.data.tables.cells import (
    TIME_HEADERS,
    clip_times,
    per_caption,
    scene_text,
    text_values,
    texts,
)
from vlmo_jax.data.tables.finding import find_tables, is_table
from vlmo_jax.data.tables.grouping import grouped
from vlmo_jax.data.tables.headers import (
    DOWNLOAD_FIRST,
    KEPT,
    MORE_CAPTIONS,
    URL,
    Columns,
    absent,
    tidy,
)
from vlmo_jax.data.tables.memory import HeldTable
from vlmo_jax.data.tables.rows import read_rows, under_our_names
from vlmo_jax.data.tables.templates import filled, template_columns
from vlmo_jax.errors import UserError
from vlmo_jax.media.video import VIDEO_SUFFIXES, Video, is_animated, is_video
from vlmo_jax.pipeline.record import Question

# Later headers are those of Hugging Face and img2dataset.
FILE_HEADERS = ["file", "image", "file_name", "jpg"]
NUMBERED = [f"caption{gap}{number}" for number in range(100) for gap in ("_", "")]
CAPTIONS = {"file": FILE_HEADERS, "caption": ["caption", "captions", "text", *NUMBERED[:4]]}
QUERIES = {"query": ["query_image", "query_file"]}  # pictures that stand in for captions
# As caption_fr may, and caption_id does not.
MAY_HOLD_CAPTIONS = re.compile(r"captions?_(?!ids?$|index|num|count|len|score|source|lang)")
QUESTIONS = {
    "file": ["file", "image_id", *FILE_HEADERS[1:]],
    "question": ["question"],
    "answer": ["answer"],
}
MP4_BRANDS = (b"ftypis", b"ftypmp", b"ftypqt")  # from the fifth byte of an MP4 or QuickTime file
MATROSKA = b"\x1a\x45\xdf\xa3"  # starts a WebM or MKV file
OPTIONAL = {"split": ["split"], "scene_text": ["scene_text"], **TIME_HEADERS}


class Row(NamedTuple):
    """A table's row, once its picture or video has been found."""

    place: str  # for messages
    cells: dict[str, Any]
    id: str
    split: str
    file: str | int  # a path, or for embedded bytes the row's number among those of all tables
    times: tuple[float, float] | None  # of a video


def read_captions(source: Source) -> Iterator[Example]:
    for fields, rows in _by_picture(source, CAPTIONS):
        queries = dict.fromkeys(row.cells["query"] for row in rows)
        is_paired = any(query is not None for query in queries)
        captioned = _with_new_captions(rows) if is_paired else rows
        captions = [x for row in captioned for x in texts(row.cells["caption"]) or [""]]
        columns: dict[str, list[str]] = {name: [] for name in source.kept_columns}
        for row in captioned or rows[:1]:
            for name, values in columns.items():
                values += per_caption(row.cells[KEPT + name], row.cells["caption"])
        places = {words: row.place for row in rows if (words := scene_text(row.place, row.cells))}
        if len(places) > 1:
            both = " and ".join(list(places.values())[:2])
            raise UserError(f"{both} give one picture different scene text. Keep it on one row.")
        words = next(iter(places), ())
        fields["query_pictures"] = [_stored(query) for query in queries if query]
        yield Example(**fields, captions=captions, scene_text=words, columns=columns)


def _with_new_captions(rows: list[Row]) -> list[Row]:
    """A table of pairs repeats a picture's captions beside each of its query pictures."""
    firsts: dict[tuple[str, ...], Row] = {}
    for row in rows:
        firsts.setdefault(tuple(texts(row.cells["caption"])), row)
    return [row for captions, row in firsts.items() if captions]


def _stored(query: str | bytes) -> Stored:
    return Path(query) if isinstance(query, str) else partial(bytes, query)


def read_questions(source: Source) -> Iterator[Example]:
    for fields, rows in _by_picture(source, QUESTIONS):
        questions = []
        for row in rows:
            asked, answers = texts(row.cells["question"]), texts(row.cells["answer"])
            if len(asked) != 1:
                raise UserError(f"{row.place} must hold one question. Mend or remove the row.")
            questions.append(Question(row.place, asked[0], mode(answers or [""]), tuple(answers)))
        yield Example(**fields, questions=questions)


def _by_picture(source: Source, defaults: Columns) -> Iterator[tuple[dict[str, Any], list[Row]]]:
    """A picture may stand on several rows. Gives its example's fields, and those rows."""
    required = {**defaults, **{name: [header] for name, header in source.columns.items()}}
    required |= {KEPT + name: [name] for name in source.kept_columns}
    if fields_of_template := template_columns(source.columns.get("caption", "")):
        del required["caption"]
        required |= fields_of_template
    tables = [_Table(source, source.path / x.name, x.split, required, x) for x in source.tables]
    if not tables:
        found = find_tables(source, required)
        tables = [_Table(source, path, split, required) for path, split in found.items()]

    def all_rows() -> Iterator[tuple[int, tuple[_Table, str, dict[str, Any]]]]:
        return enumerate((table, *row) for table in tables for row in table.rows())

    rows = (table.parse(number, place, cells) for number, (table, place, cells) in all_rows())
    # Embedded bytes are read again as they are needed, which is in the order of the rows.
    again = all_rows()
    for group in grouped(progress(rows, f"Reading {source.path.name or 'the table'}", "rows")):
        first = group[0]
        fields: dict[str, Any] = {"id": first.id, "split": first.split, "origin": first.place}
        if isinstance(first.file, int):
            cells = next(cells for number, (_, _, cells) in again if number == first.file)
            content = cells["file"].content
            fields["group"] = str(digest(content))
            picture: Any = partial(io.BytesIO if first.times else bytes, content)
        else:
            fields["group"], picture = first.id, Path(first.file)
        if first.times:
            fields["id"] += _fragment(*first.times)
            yield fields | {"video": Video(picture, *first.times)}, group
        else:
            yield fields | {"pictures": [picture]}, group


def _fragment(start: float, end: float) -> str:
    """A clip's times as a URL gives them: #t=1.5,4, or #t=1.5 to the end."""
    if end < math.inf:
        return f"#t={start:.10g},{end:.10g}"
    return f"#t={start:.10g}" if start else ""


class _Table:
    """One table of a source, which knows where its files are."""

    def __init__(
        self,
        source: Source,
        path: Path,
        split: str,
        required: Columns,
        held: HeldTable | None = None,
    ) -> None:
        """A table that is `held` in memory is read as if it lay at `path`."""
        self.source, self.path, self.split, self.held = source, path, split, held
        caption = source.columns.get("caption", "")
        self.template = caption if template_columns(caption) else ""
        self.required, self.optional = required, OPTIONAL | dict(required)
        self.kept_columns = source.kept_columns
        self._headers: list[str] = []  # of the last row
        self.is_paired = False
        if "question" not in required:
            self._find_captions()
        # Ids and places start from the source, since two folders may use the same names.
        self.prefix = "".join(f"{name}/" for name in path.parent.relative_to(source.folder).parts)
        roots = [source.media] if source.media else dict.fromkeys([path.parent, source.folder])
        self.folders = [str(root / each) for root in roots for each in ("", "images", "videos")]
        # Hugging Face's imagefolder may have one table at the top, above a folder for each split.
        self.splits_by_folder = (
            source.path.is_dir() and path == source.path / f"metadata{path.suffix}"
        )

    def _find_captions(self) -> None:
        """Captions may stand in several columns, and in none if they are not needed."""
        is_named = "caption" in self.source.columns
        if not is_named:
            kept = set(map(tidy, self.kept_columns))
            self.optional[MORE_CAPTIONS] = [name for name in NUMBERED if name not in kept]
        self.optional = QUERIES | self.optional
        others = {name: headers for name, headers in self.required.items() if name != "caption"}
        self.is_paired = "query" in self.required or self._has(QUERIES | others)
        if is_named:
            return
        may_lack_them = not self.source.needs_captions and not self._has(self.required)
        if self.is_paired or (may_lack_them and self._has(others)):
            self.required = others

    def _has(self, required: Columns) -> bool:
        if not self.held:
            return is_table(self.path, required)
        _, first = next(self.held.rows(self.optional), (0, {}))
        return not absent(set(map(tidy, first)), required)

    def _warn_of_unread_captions(self, headers: list[str]) -> None:
        caption = next((name for name in CAPTIONS["caption"] if name in headers), None)
        read = {caption, *NUMBERED, *map(tidy, self.kept_columns)}
        unread = [name for name in headers if name not in read]
        if not caption:
            read = {tidy(name) for names in self.optional.values() for name in names}
            unread = [name for name in unread if name not in read]
        else:
            unread = list(filter(MAY_HOLD_CAPTIONS.match, unread))
        if unread:
            self.source.warn(
                f"Columns that are not read as captions: {listed(unread)}. To read one, name it "
                "with --caption_column, or rename it caption_2, caption_3 and so on."
            )

    def rows(self) -> Iterator[tuple[str, dict[str, Any]]]:
        def is_file(name: str) -> bool:
            return os.path.isfile(self.source.locate(self.folders, name.replace("\\", "/")))

        if self.held:
            rows = self.held.rows(self.optional)
            return under_our_names(rows, Path(self.held.name), self.required, self.optional)
        return read_rows(self.path, self.required, self.optional, is_file)

    def parse(self, number: int, place: str, cells: dict[str, Any]) -> tuple[Hashable, Row]:
        """The row, and a key that it shares with the other rows of its picture or clip."""
        place, cell = self.prefix + place, cells.pop("file")
        for name in ("caption", "question", "answer", "split"):
            if name in cells:
                cells[name] = text_values(place, name, cells[name])
        if self.template:
            caption, empty = filled(self.template, place, cells)
            cells["caption"] = [caption]
            for header in empty:
                self.source.warn(f"Some captions lack their {quoted(header)}, whose cell is empty.")
        if MORE_CAPTIONS in cells:
            for more in cells.pop(MORE_CAPTIONS):
                cells["caption"] += text_values(place, "caption", more)
            if cells["headers"] != self._headers:
                self._headers = cells["headers"]
                self._warn_of_unread_captions(self._headers)
        for name in self.kept_columns:
            value = cells[KEPT + name]
            content = value.get("bytes") if isinstance(value, dict) else value
            if isinstance(content, bytes) and b"\0" in content:
                raise UserError(f"{place}: its {name} is not text. Leave it out of --columns.")
        if "query" in cells:
            cells["query"] = self._query(place, cells["query"])
        split = self.split
        file: str | int = number
        if isinstance(cell, Embedded):
            id = cell.name or f"{self.prefix}{self.path.stem}/{place.rpartition(' ')[2]}"
            same: Hashable = digest(cell.content) if cell.content else place
            moves = _moves(cell)
        else:
            name = _file_name(place, cell)
            id, file = posixpath.join(self.prefix, name), self.source.locate(self.folders, name)
            same, moves = os.path.abspath(file), is_video(file)
            if self.splits_by_folder and "file_name" in cells["headers"] and name[:1] != "/":
                split = folder_split(*name.split("/")[:-1]) or split
        split = split_name(next(iter(texts(cells["split"])), split))
        times = clip_times(place, cells) if moves else None
        del cells["headers"]
        return (split, same, times), Row(place, cells, id, split, file, times)

    def _query(self, place: str, cell: Any) -> str | bytes | None:
        """A query picture's path or bytes, which may be empty. None if the table has no pairs."""
        if isinstance(cell, Embedded):
            return cell.content
        if texts(cell):
            return os.path.normpath(self.source.locate(self.folders, _file_name(place, cell)))
        return "" if self.is_paired else None


def _moves(cell: Embedded) -> bool:
    content = cell.content
    return (
        cell.name.lower().endswith(VIDEO_SUFFIXES)
        or content[4:10] in MP4_BRANDS
        or content.startswith(MATROSKA)
        or content[8:12] == b"AVI "
        or is_animated(io.BytesIO(content))
    )


def _file_name(place: str, cell: Any) -> str:
    names = texts(cell if isinstance(cell, str) else text_values(place, "file", cell))
    if len(names) != 1:
        raise UserError(f"{place} must name one file. Mend or remove the row.")
    if URL.match(names[0]):
        raise UserError(f"{place}: its file is the URL {quoted(names[0])}. {DOWNLOAD_FIRST}")
    parts = names[0].replace("\\", "/").split("/")
    root = "" if parts[0] else "/"
    return root + "/".join(part for part in parts if part not in ("", "."))
