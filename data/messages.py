"""What preparation prints: progress, and users' text made short and printable."""

import io
import logging
import sys
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TypeVar

from tqdm.auto import tqdm

from vlmo_jax.console import log
from vlmo_jax.pipeline.record import encodable_name

LONGEST_MESSAGE, LONGEST_VALUE, MOST_NAMES = 1000, 80, 20
FIRST_LINE_AFTER, LINE_EVERY = 2.0, 15.0  # seconds, for progress in a log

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
    return bar(file=_LogLines(), position=0, delay=FIRST_LINE_AFTER)


class _LogLines(io.TextIOBase):
    """A file that logs a bar's state now and then, as a line of its own."""

    due = 0.0

    def write(self, text: str) -> int:
        if text.strip() and time.monotonic() >= self.due:
            log.info(text.strip())
            self.due = time.monotonic() + LINE_EVERY
        return len(text)
