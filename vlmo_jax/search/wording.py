"""Names, times and pages, as the terminal and the page show them."""

import unicodedata

JOINERS = "\u200c\u200d"  # Persian and emoji are spelt with these


def printable(text: str) -> str:
    """Line breaks, control codes and bytes that are no text become escapes such as \\n.

    Every kind of space stays, such as the narrow one in the name of a macOS screenshot.
    """
    return "".join(c if _shows(c) else c.encode("unicode_escape").decode() for c in text)


def span(start: float | None, end: float | None) -> str:
    """As in "1:05 to 1:15", with tenths where it is under two seconds. A picture has none."""
    if start is None or end is None:
        return ""
    decimals = 0 if end - start >= 2 else 1 if end - start >= 0.1 else 2
    return f"{_clock(start, decimals)} to {_clock(end, decimals)}"


def part(page: int | None, tile: tuple[float, float] | None) -> str:
    """As in "page 3", or for a tile "40% to 55% along". Nothing for a whole picture."""
    if tile:
        return f"{tile[0]:.0%} to {tile[1]:.0%} along"
    return f"page {page}" if page else ""


def _shows(character: str) -> bool:
    # Cn is "not assigned", which an emoji newer than this Python is too.
    is_space_or_new = unicodedata.category(character) in ("Zs", "Cn")
    return character.isprintable() or is_space_or_new or character in JOINERS


def _clock(seconds: float, decimals: int) -> str:
    minutes, second = divmod(round(seconds, decimals), 60)
    hour, minute = divmod(int(minutes), 60)
    last = f"{second:0{3 + decimals if decimals else 2}.{decimals}f}"
    return f"{hour}:{minute:02}:{last}" if hour else f"{minute}:{last}"
