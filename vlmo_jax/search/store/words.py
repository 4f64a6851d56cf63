"""The words that OCR read in the pictures, and how a query's words match them."""

import json
import math
import re
import string
import unicodedata
from collections import defaultdict
from typing import NamedTuple

from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.segments import Segment

MAX_WORDS = 64  # of a query
NEAR_FROM, NEAR_UP_TO = 5, 30  # the letters of a word that may be read with one of them wrong
NEAR_WEIGHT = 0.5  # of such a match
# Chinese and Japanese have no spaces, so each character is stored as a word.
UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff]")
# Few photos have any text, so rarity alone would take these English words for telling ones.
STOP_WORDS = frozenset(
    """
    a an and are as at be by for from has have he her his in into is it its of on or she that the
    their them there they this to was were while who with
    """.split()  # noqa: SIM905
)


class WordMatch(NamedTuple):
    """The words of a query that one segment has."""

    words: tuple[str, ...] = ()
    weight: float = 0.0  # up to 1 for each word


def query_words(text: str) -> list[str]:
    """Each word once, in order, without the punctuation around it."""
    words: dict[str, str] = {}
    for piece in re.split(r"[\s,;\uff0c\u3001\u3002]+", text):  # with Chinese commas and stops
        punctuation = "".join(c for c in set(piece) if unicodedata.category(c)[0] in "PC")
        if word := piece.strip(punctuation):
            words.setdefault(word.casefold(), word)
    return list(words.values())[:MAX_WORDS]


def _searchable(text: str) -> str:
    """The form in which words are stored and looked up. SQLite then folds case and accents."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(c if c.isprintable() else " " for c in text)
    return UNSPACED.sub(r" \g<0> ", text)


def without_words(store: Store) -> dict[int, Segment]:
    """The segments that OCR has not read yet."""
    return store.segments_where("id NOT IN (SELECT rowid FROM words)")


def add_words(store: Store, id: int, text: str) -> None:
    store.rows("INSERT INTO words (rowid, text) VALUES (?, ?)", id, _searchable(text))


def match_words(store: Store, text: str, segments: int) -> dict[int, WordMatch]:
    """By id, each of the store's `segments` that has some word of the text.

    A word weighs its inverse document frequency, scaled to 1 where only one segment has it.
    """
    matches: dict[int, WordMatch] = defaultdict(WordMatch)
    for word in query_words(text):
        phrase = _searchable(word)
        if phrase in STOP_WORDS or len(phrase) == 1:
            continue
        found = {id: (word, 1.0) for id in _with_phrase(store, phrase)}
        for near in _stored(store, _one_letter_off(phrase)):
            for id in _with_phrase(store, near):
                found.setdefault(id, (near, NEAR_WEIGHT))
        if not found:
            continue
        rarity = math.log(1 + segments / len(found)) / math.log(1 + max(segments, 1))
        for id, (shown, share) in found.items():
            words, weight = matches[id]
            matches[id] = WordMatch((*words, shown), weight + share * rarity)
    return dict(matches)


def _with_phrase(store: Store, phrase: str) -> list[int]:
    """The segments in which these words stand in a row, whatever their case and accents."""
    quoted = '"' + phrase.replace('"', " ") + '"'  # so that nothing in it is an operator
    return store.column("SELECT rowid FROM words WHERE words MATCH ?", quoted)


def _stored(store: Store, words: set[str]) -> list[str]:
    """Those of the lower-case words that some segment has."""
    query = "SELECT term FROM json_each(?) CROSS JOIN vocabulary ON term = value"
    return store.column(query, json.dumps(sorted(words)))


def _one_letter_off(word: str) -> set[str]:
    """The word with a letter dropped, changed or added, which are the usual mistakes of OCR."""
    if not NEAR_FROM <= len(word) <= NEAR_UP_TO or not word.isalpha():
        return set()
    spellings = set()
    for place in range(len(word) + 1):
        before, after = word[:place], word[place:]
        for letter in ["", *string.ascii_lowercase, *string.digits]:
            spellings |= {before + letter + after, before + letter + after[1:]}
    return spellings - {word}
