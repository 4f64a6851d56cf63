"""Names and times, as the terminal and the page show them."""


def printable(text: str) -> str:
    """Line breaks, control codes and bytes that are no text become escapes such as \\n."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def span(start: float | None, end: float | None) -> str:
    """As in "1:05 to 1:15". A picture has none."""
    return "" if start is None or end is None else f"{_clock(start)} to {_clock(end)}"


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"
