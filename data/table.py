"""The user's own data: a table of files with captions, or of files with questions."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mode
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.media.video import Video, is_video
from vlmo_jax.pipeline.record import WHOLE_PICTURE, Question

from .example import Example, Found, Source, split_name
from .tabular import KEPT, PATTERNS, read_rows

OPTIONAL = {name: [name] for name in ("split", "scene_text")}
OPTIONAL |= {name: [name, f"{name}_time"] for name in ("start", "end")}
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?)")


def read_captions(source: Source) -> Iterator[Example]:
    for picture, rows in _by_picture(source, {"file": ["file"], "caption": ["caption"]}):
        captions = [caption for _, row in rows for caption in _texts(row["caption"]) or [""]]
        words = {found: place for place, row in rows if (found := _scene_text(place, row))}
        if len(words) > 1:
            places = " and ".join(list(words.values())[:2])
            raise UserError(f"{places} give one picture different scene text. Keep it on one row.")
        columns = {
            name: [value for _, row in rows for value in _per_caption(row[KEPT + name], row)]
            for name in source.kept_columns
        }
        scene_text = next(iter(words), ())
        yield Example(**picture, captions=captions, scene_text=scene_text, columns=columns)


def _per_caption(cell: Any, row: Mapping[str, Any]) -> list[str]:
    """A kept column's value for each of a row's captions. A list of as many is shared out."""
    captions = row["caption"]
    if isinstance(captions, list) and isinstance(cell, list) and len(cell) == len(captions):
        pairs = zip(cell, captions, strict=True)
        return [_as_text(value) for value, caption in pairs if _texts(caption)] or [""]
    return [_as_text(cell)] * max(len(_texts(captions)), 1)


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "".join(_texts(cell))


def read_questions(source: Source) -> Iterator[Example]:
    columns = {"file": ["file", "image_id"], "question": ["question"], "answer": ["answer"]}
    for picture, rows in _by_picture(source, columns):
        questions = []
        for place, row in rows:
            texts, answers = _texts(row["question"]), _texts(row["answer"])
            if len(texts) != 1:
                raise UserError(f"{place} must hold one question. Mend or remove the row.")
            questions.append(Question(place, texts[0], mode(answers or [""]), tuple(answers)))
        yield Example(**picture, questions=questions)


def _by_picture(
    source: Source, defaults: Mapping[str, Sequence[str]]
) -> Iterator[tuple[dict[str, Any], list[tuple[str, dict]]]]:
    """A picture may stand on several rows. In a folder, a table's name is its split."""
    required = {**defaults, **{name: [header] for name, header in source.columns.items()}}
    required |= {KEPT + name: [name] for name in source.kept_columns}
    grouped: dict[tuple[str, str, Path | Video], list[tuple[str, dict]]] = {}
    tables = source.files(*PATTERNS)
    for path in tables:
        named = len(tables) > 1 or split_name(path.stem) in ("train", "val", "test")
        default = path.stem if source.path.is_dir() and named else source.split
        for place, row in read_rows(path, required, OPTIONAL | required):
            for name in row.keys() - {"scene_text", *(KEPT + name for name in source.kept_columns)}:
                if any(isinstance(value, dict) for value in _listed(row[name])):
                    raise UserError(
                        f"{place}: its {name} is an object. Give text, or a list of it."
                    )
            if len(files := _texts(row["file"])) != 1:
                raise UserError(f"{place} must name one file. Mend or remove the row.")
            file = Path(files[0].replace("\\", "/")).as_posix()
            split = split_name(next(iter(_texts(row["split"])), default))
            found = source.picture(file, ["", "images", "videos"])
            media = Video(found, *_times(place, row)) if is_video(found) else found
            grouped.setdefault((split, file, media), []).append((place, row))
    for (split, file, media), rows in grouped.items():
        known = {"id": file, "split": split, "origin": rows[0][0]}
        if isinstance(media, Path):
            yield known | {"pictures": [media]}, rows
        else:
            times = f"#t={media.start:.10g},{media.end:.10g}"
            times = times.removesuffix(",inf").removesuffix("#t=0")
            yield known | {"id": file + times, "group": file, "video": media}, rows


def _times(place: str, row: Mapping[str, Any]) -> tuple[float, float]:
    times = {"start": 0.0, "end": math.inf}
    for name in times:
        words = "end|stop|duration" if name == "end" and _texts(row["start"]) else name
        alike = [header for header in row["headers"] if re.match(rf"({words})(\b|_|time)", header)]
        if alike and row[name] is None and not set(alike) & set(OPTIONAL[name]):
            raise UserError(
                f"{place}: the column {alike[0]!r} may cut the video. If it holds the {name} in "
                f"seconds, pass --{name}_column; if not, rename it."
            )
        if len(_texts(row[name])) > 1:
            raise UserError(f"{place} has more than one {name}. Give each clip its own row.")
        for text in _texts(row[name]):
            if not (parts := TIME.fullmatch(text)):
                raise UserError(f"{place}: give its {name} in seconds or as h:mm:ss, not {text!r}.")
            hours, minutes, seconds = (float(each.replace(",", ".")) for each in parts.groups("0"))
            times[name] = 3600 * hours + 60 * minutes + seconds
    if times["end"] <= times["start"]:
        raise UserError(
            f"{place}: its end must come after its start. Both count from the file's start."
        )
    return times["start"], times["end"]


def _scene_text(place: str, row: Mapping[str, Any]) -> tuple[Found, ...]:
    """Plain words, or a list of {"text", and "box" in shares or "bbox" in pixels}."""
    cell = row["scene_text"]
    try:
        if isinstance(cell, str) and re.match(r"""\{\s*["']|\[\s*([\[{"']|\]$)""", cell):
            cell = json.loads(cell)
        if not isinstance(cell, list):
            cell = [cell] if isinstance(cell, dict) else " ".join(_texts(cell)).split()
        return tuple(word for item in cell for word in _found(item))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{place}: scene text must be plain words, or JSON such as "
            '[{"text": "STOP", "bbox": [x0, y0, x1, y1]}] in pixels, or with "box" from 0 to 1.'
        ) from error


def _found(item: Any) -> list[Found]:
    if isinstance(item, list):  # as embed_images takes it
        item = dict(zip(("text", "box"), item, strict=True))
    word = item if isinstance(item, dict) else {"text": item}
    pixels = word.get("bbox")
    x0, y0, x1, y1 = box = tuple(map(float, pixels or word.get("box") or WHOLE_PICTURE))
    if not (x0 <= x1 and y0 <= y1) or bool(pixels) != (max(box) > 1.5):
        raise ValueError(box)
    return [Found(text, box, None if pixels else (1, 1)) for text in _texts(word["text"])]


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _texts(cell: Any) -> list[str]:
    """A cell of JSON or Parquet may hold a list, a number, bytes or nothing."""
    present = (value for value in _listed(cell) if value is not None and value == value)  # not NaN
    texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in present)
    return [text for each in texts if (text := each.strip())]
