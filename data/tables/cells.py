"""What a table's cells mean: texts, lists of them, times and scene text."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from vlmo_jax.data.example import Found
from vlmo_jax.data.messages import quoted
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.record import WHOLE_PICTURE

TIME_HEADERS = {name: [name, f"{name}_time"] for name in ("start", "end")}
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d\d?)?)")
STRING = re.compile(r""" "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' """, re.VERBOSE)
# What is left of a list or a tuple without its strings: gaps, Python 2's u, and NumPy 2's type.
LIST_FRAME = re.compile(r"\[(?:[\s,u]|None|nan|np\.str_\(\))*+\]|\(,[\s,]*\)")


def text_values(place: str, name: str, cell: Any) -> list[Any]:
    """The values of a cell that must hold text. A list that was written out is a list again."""
    if isinstance(cell, str):
        if not cell.lstrip().startswith(("[", "(")):
            return [cell]
        cell = _written_list(cell.strip())
    for value in _values(cell):
        if isinstance(value, dict | list):
            raise UserError(f"{place}: its {name} is an object. Give text, or a list of it.")
        if isinstance(value, bytes) and b"\0" in value:
            raise UserError(f"{place}: its {name} is {quoted(value)}, and not text.")
    return _values(cell)


def _written_list(cell: str) -> list[Any]:
    """A list as JSON, Python or NumPy (with no commas) writes it, or else one text."""
    with suppress(ValueError, RecursionError):
        values = json.loads(cell)
        if not values or any(isinstance(value, str | dict | list) for value in values):
            return values
    strings, frame = STRING.findall(cell), STRING.sub("", cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if strings and LIST_FRAME.fullmatch(frame):
            return [ast.literal_eval(string) for string in strings]
        if frame.startswith("[{"):  # objects, which the caller refuses
            return list(ast.literal_eval(cell))
    return [cell]


def per_caption(cell: Any, captions: list[Any]) -> list[str]:
    """A kept column's value for each of a row's captions. A list of as many is shared out."""
    values = cell
    if len(captions) > 1 and isinstance(cell, str) and cell.startswith("["):
        values = _written_list(cell)
        with suppress(ValueError, RecursionError):
            values = json.loads(cell)
    if not isinstance(values, list) or len(values) != len(captions):
        return [_as_text(cell)] * max(len(texts(captions)), 1)
    pairs = zip(values, captions, strict=True)
    return [_as_text(value) for value, caption in pairs if texts(caption)] or [""]


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "".join(texts(cell))


def clip_times(place: str, row: Mapping[str, Any]) -> tuple[float, float]:
    times = {"start": 0.0, "end": math.inf}
    for name in times:
        words = "end|stop|duration" if name == "end" and texts(row["start"]) else name
        alike = [header for header in row["headers"] if re.match(rf"({words})(\b|_|time)", header)]
        if alike and row[name] is None and not set(alike) & set(TIME_HEADERS[name]):
            raise UserError(
                f"{place}: the column {quoted(alike[0])} may cut the video. If it holds the "
                f"{name} in seconds, pass --{name}_column; if not, rename it."
            )
        if len(texts(row[name])) > 1:
            raise UserError(f"{place} has more than one {name}. Give each clip its own row.")
        for text in texts(row[name]):
            if not (parts := TIME.fullmatch(text)):
                raise UserError(
                    f"{place}: give its {name} in seconds or as h:mm:ss, not {quoted(text)}."
                )
            hours, minutes, seconds = (float(each.replace(",", ".")) for each in parts.groups("0"))
            times[name] = 3600 * hours + 60 * minutes + seconds
    if times["end"] <= times["start"]:
        raise UserError(
            f"{place}: its end must come after its start. Both count from the file's start."
        )
    return times["start"], times["end"]


def scene_text(place: str, row: Mapping[str, Any]) -> tuple[Found, ...]:
    """Plain words, or a list of {"text", and "box" in shares or "bbox" in pixels}."""
    cell = row["scene_text"]
    if cell is None:
        return ()
    try:
        if isinstance(cell, str) and re.match(r"""\{\s*["']|\[\s*([\[{"']|\]$)""", cell):
            cell = json.loads(cell)
        if not isinstance(cell, list):
            cell = [cell] if isinstance(cell, dict) else " ".join(texts(cell)).split()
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
    return [Found(text, box, None if pixels else (1, 1)) for text in texts(word["text"])]


def _values(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def texts(cell: Any) -> list[str]:
    """A cell of JSON or Parquet may hold a list, a number, bytes or nothing."""
    if isinstance(cell, str):
        return [text] if (text := cell.strip()) else []
    present = (value for value in _values(cell) if value is not None and value == value)  # not NaN
    texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in present)
    return [text for each in texts if (text := each.strip())]
