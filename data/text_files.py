"""Lines of text and JSON, with a message for a file that is not what a reader expects."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vlmo_jax.data.messages import brief
from vlmo_jax.errors import UserError

MAX_LINE = 50_000_000  # characters
UNDECODED = re.compile("[\udc80-\udcff]")


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turns a file that is not what a reader expects into a message."""
    try:
        yield
    except (UserError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except Exception as error:  # each parser has its own kinds
        cause = (
            f"it has no field {error}" if isinstance(error, KeyError) else brief(str(error), 300)
        )
        raise UserError(f"{path} is not {expected}: {cause}. Check the file and format.") from error


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def all_lines(path: Path) -> Iterator[str]:
    """With their ends. A bad byte is kept until its row is known."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), start=1):
            if not line.isascii() and UNDECODED.search(line):
                raise UserError(f"{path}, row {number} is not UTF-8 text. Save the file as UTF-8.")
            if len(line) > MAX_LINE:
                raise UserError(f"{path}, row {number} is over {MAX_LINE:,} characters long.")
            yield line


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((n, text) for n, line in enumerate(all_lines(path), start=1) if (text := line.strip()))


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise UserError(f"{path}, row {number} is not a JSON object. Put one on each line.")
        yield number, row
