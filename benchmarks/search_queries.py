"""The mixed libraries of benchmarks/search_quality.py, and the queries that are made for them."""

import json
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

SCENE_TEXT = ("icdar2003", "icdar2015", "book_covers", "coco_text")
EVERYDAY_PHOTOS, SHORT_QUERIES = 500, 300
ARTICLES = ("a", "an", "two", "three")
ENDINGS = frozenset(  # of a noun phrase
    """
    . , a an the and or is are has in on at of to by with for from into over under through near
    while as that who up down across along behind
    """.split()  # noqa: SIM905
)


class Query(NamedTuple):
    """What someone might type, and the names of the files that answer it."""

    text: str
    right: frozenset[str]


class Library(NamedTuple):
    """Some photos, and queries by their kind."""

    files: list[Path]
    queries: dict[str, list[Query]]


def reported(data: Path) -> Library:
    """Photos of Flickr8k, and all of `scene_text`. No query here served to choose anything."""
    captions = flickr(data, half=1)
    streets = [
        Query(each["query"], frozenset([each["filename"]])) for each in labels(data, "icdar2015")
    ]
    queries = {
        "signs, in quotes": streets,
        "signs, two bare words": [
            Query(" ".join(re.findall('"(.*?)"', text)), right) for text, right in streets
        ],
        "titles of books": titles(data)[1::2],
    }
    files = [data / "flickr8k/images" / name for name in captions] + photos(data, *SCENE_TEXT)
    return Library(files, queries | everyday(captions, half=1))


def for_choosing(data: Path) -> Library:
    """Other photos of Flickr8k, ICDAR 2003 and the book covers."""
    captions = flickr(data, half=0)
    pairs = tallest_pairs(data)
    quoted = 'a photo with signs that say "{}" and "{}"'
    queries = {
        "signs, in quotes": [Query(quoted.format(*text.split()), right) for text, right in pairs],
        "signs, two bare words": pairs,
        "titles of books": titles(data)[::2],
    }
    files = [data / "flickr8k/images" / name for name in captions]
    files += photos(data, "icdar2003", "book_covers")
    return Library(files, queries | everyday(captions, half=0))


def flickr(data: Path, half: int) -> dict[str, list[str]]:
    """The captions of the first or the second 500 training photos, by file name."""
    images = json.loads((data / "flickr8k/dataset_flickr8k.json").read_text())["images"]
    training = [image for image in images if image["split"] == "train"]
    chosen = training[half * EVERYDAY_PHOTOS : (half + 1) * EVERYDAY_PHOTOS]
    return {each["filename"]: [s["raw"] for s in each["sentences"]] for each in chosen}


def photos(data: Path, *sets: str) -> list[Path]:
    return [file for name in sets for file in sorted(data.glob(f"scene_text/{name}/images/*"))]


def labels(data: Path, name: str) -> list[dict]:
    lines = (data / "scene_text" / name / "annotations.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def titles(data: Path) -> list[Query]:
    books = labels(data, "book_covers")
    return [Query(each["title"].lower(), frozenset([each["filename"]])) for each in books]


def tallest_pairs(data: Path) -> list[Query]:
    """As ICDAR 2015's queries were made: a photo's two tallest words of four letters or more."""
    signs = {}
    for photo in labels(data, "icdar2003"):
        tallest_first = sorted(photo["words"], key=lambda word: word["bbox"][1] - word["bbox"][3])
        texts = dict.fromkeys(word["text"].lower() for word in tallest_first)
        signs[photo["filename"]] = [text for text in texts if len(text) >= 4 and text.isalpha()]
    pairs = dict.fromkeys(tuple(words[:2]) for words in signs.values() if words[1:])
    return [
        Query(" ".join(pair), frozenset(name for name in signs if {*pair} <= {*signs[name]}))
        for pair in pairs
    ]


def everyday(captions: dict[str, list[str]], half: int) -> dict[str, list[Query]]:
    """Each photo's first caption, and the commonest noun phrases, such as "a brown dog".

    A photo answers a phrase if its captions have each of the words. A phrase's last word says
    which half it belongs to, so the two libraries share none.
    """
    words = {name: set(" ".join(texts).lower().split()) for name, texts in captions.items()}
    in_photos = Counter(
        phrase
        for texts in captions.values()
        for phrase in dict.fromkeys(each for text in texts for each in noun_phrases(text))
        if zlib.crc32(phrase.split()[-1].encode()) % 2 == half
    )
    short = []
    for number, (phrase, _) in enumerate(in_photos.most_common(SHORT_QUERIES)):
        rest = phrase.partition(" ")[2]
        right = frozenset(name for name in captions if {*rest.split()} <= words[name])
        short.append(Query(rest if number % 2 else phrase, right))  # "dog", as often as "a dog"
    long = [Query(texts[0], frozenset([name])) for name, texts in captions.items()]
    return {"everyday, short": short, "everyday, long": long}


def noun_phrases(caption: str) -> list[str]:
    """An article and up to three more words."""
    words, phrases = [*caption.lower().split(), "."], []
    for start, word in enumerate(words):
        if word in ARTICLES:
            end = next(n for n in range(start + 1, len(words)) if words[n] in ENDINGS)
            if 2 <= end - start <= 4:
                phrases.append(" ".join(words[start:end]))
    return phrases
