"""The words in the pictures and on the pages, and how a query's words match them."""

import json
import math
import re
import string
import unicodedata
from collections import defaultdict
from typing import NamedTuple

from vlmo_jax.pipeline.everyday import is_everyday
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.segments import Segment

MAX_WORDS = 64  # of a query
SCANT_TEXT = 100  # characters; a shorter text layer may be only the stamp on a scanned page
NEAR_FROM, NEAR_UP_TO = 5, 30  # the letters of a word that may be read with one of them wrong
NEAR_WEIGHT = 0.5  # of such a match
MOST_LETTERS = 10  # a longer word is no more telling
SIGN_LENGTH = 48  # characters; a longer text may hold any word by chance, and so counts for less
COMPLETE_SHARE = 0.5  # but for at least this much, if it has every word of the query
TOGETHER = 3  # letters more for a sign that has all of a query's several words
IN_A_DESCRIPTION, AS_KEYWORDS = 2 / 3, 2.0  # factors on the weights, by the kind of query
QUOTED = re.compile(r'["\u201c\u201d\u201e\xab]([^"\u201c\u201d\xbb]*)["\u201c\u201d\xbb]')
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
    evidence: float = 0.0  # up to 1 for each quoted phrase, or for each letter of bare words
    is_complete: bool = False  # whether these are all of the query's words
    is_quoted: bool = False


def query_words(text: str) -> list[str]:
    """Each word once, in order, without the punctuation around it."""
    words: dict[str, str] = {}
    for piece in re.split(r"[\s,;\uff0c\u3001\u3002]+", text):  # with Chinese commas and stops
        punctuation = "".join(c for c in set(piece) if unicodedata.category(c)[0] in "PC")
        if word := piece.strip(punctuation):
            words.setdefault(word.casefold(), word)
    return list(words.values())[:MAX_WORDS]


def searchable(text: str) -> str:
    """The form in which words are stored and looked up. SQLite then folds case and accents."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = "".join(c if c.isprintable() else " " for c in text)
    return UNSPACED.sub(r" \g<0> ", text)


def without_words(store: Store) -> dict[int, Segment]:
    """The segments that OCR has not read yet."""
    return store.segments_where("id NOT IN (SELECT rowid FROM words)")


def forget_scant_words(store: Store) -> None:
    """Before OCR first runs, when all words are from text layers: it is to read those pages too."""
    store.rows("DELETE FROM words WHERE length(text) < ?", SCANT_TEXT)


def add_words(store: Store, id: int, text: str) -> None:
    store.rows("INSERT INTO words (rowid, text) VALUES (?, ?)", id, searchable(text))


def match_words(store: Store, text: str, segments: int) -> dict[int, WordMatch]:
    """By id, each of the store's `segments` that has some word of the text.

    If the text quotes anything, only that is looked for, and the rest describes the picture.
    """
    if store.version < 2:  # format 1 stored no words
        return {}
    phrases = {each.casefold(): each.strip() for each in QUOTED.findall(text)}
    if quotes := [each for each in phrases.values() if any(map(str.isalnum, each))]:
        return _match_quotes(store, quotes[:MAX_WORDS], segments)
    return _match_bare_words(store, query_words(text), segments)


def _match_quotes(store: Store, quotes: list[str], segments: int) -> dict[int, WordMatch]:
    """As written: every word counts, in its order, and no letter may be wrong."""
    found: dict[int, dict[str, float]] = defaultdict(dict)
    for quote in quotes:
        ids = _with_phrase(store, searchable(quote))
        for id in ids:
            found[id][quote] = (1 + _rarity(len(ids), segments)) / 2
    return {
        id: WordMatch(tuple(own), sum(own.values()), len(own) == len(quotes), is_quoted=True)
        for id, own in found.items()
    }


def _match_bare_words(store: Store, query: list[str], segments: int) -> dict[int, WordMatch]:
    """A word weighs its letters times its rarity, since short words are the everyday ones."""
    words = [each for each in query if _is_telling(searchable(each))]
    found: dict[int, list[tuple[str, float]]] = defaultdict(list)
    for word in words:
        phrase = searchable(word)
        readings = {id: (word, 1.0) for id in _with_phrase(store, phrase)}
        for near in _stored(store, _one_letter_off(phrase)):
            for id in _with_phrase(store, near):
                readings.setdefault(id, (near, NEAR_WEIGHT))
        weight = min(len(phrase), MOST_LETTERS) * _rarity(len(readings), segments)
        for id, (shown, share) in readings.items():
            found[id].append((shown, share * weight))

    matches, factor = {}, _factor_for(query)
    for id, length in _lengths(store, list(found)):
        read, weights = zip(*found[id], strict=True)
        is_complete = list(read) == words
        brevity = min(math.sqrt(SIGN_LENGTH / length), 1)
        evidence = factor * max(brevity, COMPLETE_SHARE * is_complete) * sum(weights)
        if len(read) == 1:  # one word alone is to stay below a clear photo
            evidence = min(evidence, MOST_LETTERS)
        elif len(read) == len(words):
            evidence += brevity * TOGETHER
        matches[id] = WordMatch(read, evidence, is_complete)
    return matches


def _factor_for(query: list[str]) -> float:
    """A query may describe a picture ("blue boats"), name a sign ("lloyds bank"), or do either."""
    if any(word in STOP_WORDS or is_everyday(word) for word in map(searchable, query)):
        return IN_A_DESCRIPTION
    return AS_KEYWORDS if len(query) > 1 else 1.0


def _is_telling(word: str) -> bool:
    return len(word) > 1 and word not in STOP_WORDS


def _rarity(holders: int, segments: int) -> float:
    """The inverse document frequency, scaled to 1 where only one segment has the word."""
    return math.log(1 + segments / max(holders, 1)) / math.log(1 + max(segments, 1))


def _lengths(store: Store, ids: list[int]) -> list[tuple[int, int]]:
    query = (
        "SELECT words.rowid, length(text) FROM json_each(?) CROSS JOIN words ON words.rowid = value"
    )
    return store.rows(query, json.dumps(ids))


def _with_phrase(store: Store, phrase: str) -> list[int]:
    """The segments in which these words stand in a row, whatever their case and accents."""
    # In quotes, so that nothing in them is an operator.
    either = " OR ".join('"' + each.replace('"', " ") + '"' for each in _spacings(phrase))
    return store.column("SELECT rowid FROM words WHERE words MATCH ?", either)


def _spacings(phrase: str) -> set[str]:
    """OCR only guesses at spaces: it runs the words of a sign together, and splits a wide one.

    A page loses a hyphen that ends a line.
    """
    if phrase.isalpha() and NEAR_FROM <= len(phrase) <= NEAR_UP_TO:
        return {f"{phrase[:place]} {phrase[place:]}" for place in range(len(phrase))}
    return {phrase, phrase.replace(" ", ""), phrase.replace("-", "")}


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
