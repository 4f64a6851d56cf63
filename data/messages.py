"""What preparation prints: progress, and users' text made short and printable."""

import io
import logging
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

from tqdm.auto import tqdm

from vlmo_jax.console import log
from vlmo_jax.pipeline.record import encodable_name

LONGEST_MESSAGE, LONGEST_VALUE, MOST_NAMES = 1000, 80, 20
LINE_EVERY = 15.0  # seconds, for progress in a log

T = TypeVar("T")


def brief(text: str, most: int = LONGEST_MESSAGE) -> str:
    """A long text loses its middle, since a message ends with what to do."""
    if len(text := encodable_name(text)) > most:
        text = f"{text[: most // 2]} ... {text[-most // 2 :]}"
    return "".join(character if character.isprintable() else "?" for character in text)


def quoted(value: object) -> str:
    """A value from a user's file, for a message."""
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return f"'{brief(str(value), LONGEST_VALUE)}'"


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(map(quoted, names[:MOST_NAMES])) + more or "none"


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterable[T]:
    """A bar on a terminal, and elsewhere a line every few seconds."""
    silenced = not log.isEnabledFor(logging.INFO)
    bar = partial(tqdm, items, title, total, leave=False, unit=f" {unit}", disable=silenced)
    if sys.stderr.isatty():
        return bar()
    return bar(file=_LogLines(), position=0, delay=LINE_EVERY, mininterval=LINE_EVERY)


class _LogLines(io.TextIOBase):
    """A file that logs each state of a bar as a line of its own."""

    def write(self, text: str) -> int:
        if line := text.strip():
            log.info(line)
        return len(text)
