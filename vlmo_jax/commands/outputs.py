"""Files that flags name as outputs. They are checked before the work, and written whole.

A command replaces what it wrote earlier, which it knows by the content, and nothing else.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.commands.parsing import output_file
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import write_whole

MOST_BYTES = 2**29  # a larger file is not read to see whether it is ours
PLAN_KEYS = {"topology", "chips", "compiler", "fits"}
NOT_NUMBERS = {"ranking", "similarity", "per_class", "baseline", "changes"}  # among the scores
QUERY_KEYS = {"direction", "id", "query", "rank", "hits", "scores", "right"}


class Kind(NamedTuple):
    """What a flag writes."""

    noun: str
    is_ours: Callable[[Path], bool]  # it may raise ValueError or OSError on any other file
    suffixes: tuple[str, ...] = ()  # if only some will do


def check_outputs(options: Any, **kinds: Kind) -> dict[str, Path]:
    """The file of each of these flags that is set."""
    files: dict[str, Path] = {}
    for flag, kind in kinds.items():
        if name := options[flag].value:
            path = _checked(flag, name, kind)
            if other := next((each for each in files if files[each] == path), ""):
                raise UserError(f"--{other} and --{flag} both name {name}. Name two files.")
            files[flag] = path
    return files


def write_text(path: Path, text: str) -> None:
    if _is_stream(path):
        sys.stdout.flush()
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        write_whole(path, text)


def write_json(path: Path, content: dict | list) -> None:
    write_text(path, _as_json(content))


def _checked(flag: str, name: str, kind: Kind) -> Path:
    if kind.suffixes and Path(name).suffix.lower() not in kind.suffixes:
        *others, last = kind.suffixes
        raise UserError(f"--{flag} must name a {', '.join(others)} or {last} file: {name}")
    if name.endswith(os.sep) or Path(name).expanduser().is_dir():
        raise UserError(f"--{flag} must name a file, and {name} is a folder.")
    try:
        path = output_file(name)
        if _is_stream(path):
            return path
        path = Path(os.path.realpath(path))  # so that a link stays one
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"--{flag} cannot write {name}: {error}") from error
    if path.exists() and not os.access(path, os.W_OK):
        raise UserError(f"--{flag} cannot write {name}, which is read-only.")
    if path.exists() and not _may_replace(path, kind):
        raise UserError(
            f"--{flag} would overwrite {name}, which does not hold {kind.noun} that vlmo wrote. "
            "Name another file, or delete that one."
        )
    return path


def _is_stream(path: Path) -> bool:
    """It is added to, and never replaced. /dev/stdout is one even if it leads to a job's log."""
    is_descriptor = re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)", str(path))
    return bool(is_descriptor) or path.is_char_device() or path.is_fifo()


def _may_replace(path: Path, kind: Kind) -> bool:
    try:
        size = path.stat().st_size
        return path.is_file() and size <= MOST_BYTES and (not size or kind.is_ours(path))
    except (ValueError, OSError, RecursionError):
        return False


def _as_json(content: Any) -> str:
    return json.dumps(content, indent=2 if isinstance(content, dict) else None) + "\n"


def _read_json(path: Path, expected: type) -> Any:
    """Only if it is laid out as we write it: other tools use the formats of predictions too."""
    text = path.read_text(encoding="utf-8")
    content = json.loads(text)
    if not isinstance(content, expected) or _as_json(content) != text:
        raise ValueError("Another program wrote it.")
    return content


def _holds_scores(path: Path) -> bool:
    from vlmo_jax.evaluation.tasks import TASKS

    scores = _read_json(path, dict)
    numbers = {key for key, value in scores.items() if isinstance(value, int | float)}
    only_ours = set(scores) <= numbers | NOT_NUMBERS  # so no one has added a note
    return only_ours and any(numbers.issuperset(task.score_keys) for task in TASKS.values())


def _holds_predictions(path: Path) -> bool:
    from vlmo_jax.evaluation.tasks import TASKS

    forms = [set(task.prediction_keys) for task in TASKS.values() if task.prediction_keys]
    forms += [QUERY_KEYS, QUERY_KEYS | {"baseline_rank"}]
    return all(isinstance(row, dict) and set(row) in forms for row in _read_json(path, list))


def _holds_a_picture(path: Path) -> bool:
    from vlmo_jax.evaluation.signature import is_our_picture

    return is_our_picture(path)


def _holds_a_report(path: Path) -> bool:
    from vlmo_jax.evaluation.signature import is_our_report

    return is_our_report(path)


SCORES = Kind("scores", _holds_scores)
PREDICTIONS = Kind("predictions", _holds_predictions)
PICTURE = Kind("a picture", _holds_a_picture, (".png", ".jpg", ".pdf", ".svg"))
REPORT = Kind("a report", _holds_a_report, (".html", ".htm"))
PLAN = Kind("a plan", lambda path: set(_read_json(path, dict)) >= PLAN_KEYS)
PROGRAM = Kind("a program", lambda path: path.read_bytes().startswith(b"HloModule jit_step,"))
