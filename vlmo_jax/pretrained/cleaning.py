"""How open_clip cleans a text, as steps of a tokenizer, so that exports clean it too.

open_clip calls ftfy and `html.unescape`. A tokenizer has only fixed replacements, so rare HTML
entities stay, and so does text that was decoded in the wrong encoding.
"""

import html
import unicodedata

from tokenizers import Regex
from tokenizers.normalizers import NFC, Lowercase, Normalizer, Replace, Sequence, Strip

from vlmo_jax.pretrained.vocabularies import PUNCTUATION

ENTITIES = (
    *("amp", "amp", "#38", "lt", "gt", "quot", "#34", "apos", "#39", "#039", "#x27", "nbsp"),
    *("lsquo", "rsquo", "ldquo", "rdquo", "#8216", "#8217", "#8220", "#8221"),
    *("ndash", "mdash", "#8211", "#8212", "hellip", "#8230", "copy", "reg", "trade", "eacute"),
)  # the first is there twice, since the web often escapes a text twice
LIGATURES = 0x132, 0x133, 0x149, *range(0x1C4, 0x1CD), *range(0x1F1, 0x1F4), *range(0xFB00, 0xFB05)
OTHER_WIDTHS = range(0xFF01, 0xFFF0)  # full-width Latin and half-width Japanese and Korean
REPLACEMENTS = {
    r"[\x{2BC}\x{2018}-\x{201B}]": "'",
    r"[\x{201C}-\x{201F}]": '"',
    r"[\x00-\x08\x0B\x0E-\x1F\x7F\x{206A}-\x{206F}\x{FEFF}\x{FFF9}-\x{FFFC}]": "",
}
# Python lowers it to ς, and `Lowercase` does not.
FINAL_SIGMA = r"(?<=\p{Cased})Σ(?!\p{Case_Ignorable}*\p{Cased})"


def lower() -> Normalizer:
    """open_clip's `clean="lower"`, which CLIP's tokenizer has."""
    return Sequence([*_repairs(), *_lower_case_words()])


def canonicalize() -> Normalizer:
    """open_clip's `clean="canonicalize"`, which also drops ASCII punctuation."""
    punctuation = Replace("_", " "), Replace(Regex(PUNCTUATION), "")
    return Sequence([*_repairs(), *punctuation, *_lower_case_words()])


def _repairs() -> list[Normalizer]:
    entities = [f"&{name};" for name in ENTITIES]
    plain = {chr(n): unicodedata.normalize("NFKC", chr(n)) for n in (*LIGATURES, *OTHER_WIDTHS)}
    return [
        *(Replace(entity, html.unescape(entity)) for entity in entities),
        *(Replace(odd, usual) for odd, usual in plain.items() if odd != usual),
        *(Replace(Regex(pattern), text) for pattern, text in REPLACEMENTS.items()),
        NFC(),
    ]


def _lower_case_words() -> list[Normalizer]:
    return [Replace(Regex(FINAL_SIGMA), "ς"), Lowercase(), Replace(Regex(r"\s+"), " "), Strip()]
