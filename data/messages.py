"""What preparation prints: warnings, progress, and users' text made short and printable."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from tqdm.auto import tqdm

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


def warn(message: str) -> None:
    tqdm.write(f"warning: {brief(message)}", file=sys.stderr)


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterator[T]:
    """Shows a bar on a terminal, and elsewhere a line every few seconds. Quick work shows none."""
    if sys.stderr.isatty():
        yield from tqdm(items, title, total, leave=False, unit=f" {unit}", delay=0.5)
        return
    due = None
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        due = due or now + FIRST_LINE_AFTER
        if now >= due:
            of_total = f" of {total:,}" if total else ""
            print(f"{title}: {done:,}{of_total} {unit}", file=sys.stderr, flush=True)
            due = now + LINE_EVERY
