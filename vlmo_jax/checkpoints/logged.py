"""Reads a run's metrics.jsonl, to which a crash or a user may have added other lines."""

import json
from pathlib import Path


def read_logged(path: Path) -> list[dict[str, float]]:
    """The lines that the run wrote."""
    return [line for line in map(parse_line, read_lines(path)) if line]


def read_lines(path: Path) -> list[str]:
    text = path.read_bytes().decode(errors="replace") if path.exists() else ""
    return text.splitlines(keepends=True)


def parse_line(line: str) -> dict[str, float] | None:
    """None unless it is a whole line as a run writes them."""
    try:
        logged = json.loads(line)
    except ValueError:
        return None
    return logged if isinstance(logged, dict) and isinstance(logged.get("step"), int) else None
