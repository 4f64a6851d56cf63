"""Turns the text of a typeset page back into the words that a reader would type."""

import re

LETTER = r"[^\W\d_]"
# A hyphen that ends a line. PDFium marks most of them, with either of the first two characters.
BREAK = re.compile(rf"(?<={LETTER})(?:[\x02\ufffe]|[-\u2010\xad] *\r\n *)(?={LETTER})")
# TeX may set an accent as a character of its own, before its letter. An acute accent before a
# consonant is more likely an apostrophe, and a grave one before a word opens a quotation.
ACCENT = re.compile(
    r"(?:[\xa8\xb8\u02c6\u02c7\u02d8-\u02dd]|(?:\xb4|(?<=\w)`)(?=[aeiouy\u0131]))(\w)", re.I
)
# TeX's bitmap fonts state no meaning for their ligatures, which come as their codes in T1.
LIGATURES = str.maketrans({0x1B: "ff", 0x1C: "fi", 0x1D: "fl", 0x1E: "ffi", 0x1F: "ffl"})


def as_typed(text: str) -> str:
    """Loose accents are dropped, since no search counts them."""
    text = ACCENT.sub(_bare_letter, text.translate(LIGATURES))
    return BREAK.sub(_own_hyphen, text)


def _bare_letter(accented: re.Match[str]) -> str:
    return accented[1].replace("\u0131", "i")  # under an accent, an i has no dot


def _own_hyphen(found: re.Match[str]) -> str:
    """A capital after the break shows that the hyphen belongs, as in Jean-Baptiste."""
    before, after = found.string[found.start() - 1], found.string[found.end()]
    return "-" if before.islower() and after.isupper() else ""
