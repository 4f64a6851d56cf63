"""What preparation prints: progress, and users' text made short and printable."""

import logging
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm.auto import tqdm

from vlmo_jax.console import log
from vlmo_jax.pipeline.record import encodable_name

LONGEST_MESSAGE, LONGEST_VALUE, MOST_NAMES = 1000, 80, 20
BAR_AFTER, LOGGED_EVERY = 1.0, 15.0  # seconds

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
    """Quick work shows no bar, and a log file gets few updates."""
    return tqdm(
        items,
        title,
        total,
        leave=False,
        unit=f" {unit}",
        delay=BAR_AFTER,
        mininterval=0.1 if sys.stderr.isatty() else LOGGED_EVERY,
        disable=not log.isEnabledFor(logging.INFO),
    )
