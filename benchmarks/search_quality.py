"""What OCR's words do to recall, and how well weak hits are told from good ones, with SigLIP.

    python benchmarks/search_quality.py [--data=../shared/data] [--work=runs/search_quality]
    python benchmarks/search_quality.py --choose

With --choose it tries several weights for a word, on other photos than those that are reported:
ICDAR 2003, and 250 of Flickr8k's training photos. The indexes stay in --work for the next run.
"""

import argparse
import json
import random
import string
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vlmo_jax
from vlmo_jax.search.querying.searcher import WORD_LOGITS, Follower, Searcher
from vlmo_jax.search.querying.strength import is_weak
from vlmo_jax.search.store.database import Vectors
from vlmo_jax.search.store.words import match_words

WEIGHTS = (0, 2, 4, 6, 8, 12, 16, 24, 1000)
PAGE = 24
# Things that Flickr8k's photos of people and dogs do not show, and things that many do.
ABSENT = ("a violin", "a cactus", "lasagna", "a bar chart", "a koala", "a lighthouse", "a tank")
COMMON = ("dog", "child", "man", "woman", "water", "snow", "grass", "ball", "bike", "beach")


class Photos(NamedTuple):
    """A folder of photos, and the queries that should find each of them."""

    folder: Path
    queries: dict[str, list[str]]  # by file name


def flickr(data: Path, split: str, count: int) -> Photos:
    images = json.loads((data / "flickr8k/dataset_flickr8k.json").read_text())["images"]
    chosen = [image for image in images if image["split"] == split][:count]
    captions = {each["filename"]: [s["raw"] for s in each["sentences"]] for each in chosen}
    return Photos(data / "flickr8k/images", captions)


def icdar(data: Path, year: int) -> Photos:
    folder = data / f"scene_text/icdar{year}"
    records = map(json.loads, (folder / "annotations.jsonl").read_text().splitlines())
    queries = {
        each["filename"]: [each["query"]] if "query" in each else quote_tallest(each["words"])
        for each in records
    }
    return Photos(folder / "images", queries)


def quote_tallest(words: list[dict]) -> list[str]:
    """A query in the form of ICDAR 2015's, if the photo has two words of four letters or more."""
    tallest_first = sorted(words, key=lambda word: word["bbox"][1] - word["bbox"][3])
    texts = [word["text"].lower() for word in tallest_first]
    texts = list(dict.fromkeys(text for text in texts if len(text) >= 4 and text.isalpha()))
    return [f'a photo with signs that say "{texts[0]}" and "{texts[1]}"'] if texts[1:] else []


def indexed(photos: Photos, work: Path) -> Searcher:
    (work / "photos").mkdir(parents=True, exist_ok=True)
    for name in photos.queries:
        if not (work / "photos" / name).exists():
            (work / "photos" / name).symlink_to((photos.folder / name).resolve())
    vlmo_jax.build_index(work / "photos", work / "index", ocr=True)
    return Follower(work / "index", "", exact=True).current()


def embedded_queries(searcher: Searcher, photos: Photos) -> tuple[list[tuple[str, str]], Vectors]:
    pairs = [(name, text) for name, texts in photos.queries.items() for text in texts]
    return pairs, searcher.embedder.texts([text for _, text in pairs])


def print_recalls(label: str, searcher: Searcher, photos: Photos, weights: tuple) -> None:
    pairs, vectors = embedded_queries(searcher, photos)
    words = [match_words(searcher.store, text, searcher.find.size) for _, text in pairs]
    for weight in weights:
        bonus, found = weight * searcher.embedder.temperature, []
        for (name, _), vector, matched in zip(pairs, vectors, words, strict=True):
            names = [match.segment.name for match in searcher.find(vector, 5, matched, bonus)]
            found.append((name == names[0], name in names))
        first, five = 100 * np.mean(found, axis=0)
        print(f"| {label} | {len(pairs)} | {weight:g} | {first:.1f} | {five:.1f} |", flush=True)


def print_weak_shares(searcher: Searcher, photos: Photos) -> None:
    def hits_of(texts: list[str] | tuple[str, ...]) -> list[list]:
        return [searcher.find(vector, PAGE) for vector in searcher.embedder.texts(texts)]

    def is_named(word: str, name: str) -> bool:
        captions = [caption.lower().split() for caption in photos.queries[name]]
        return sum(word in each or f"{word}s" in each for each in captions) >= 2

    rng = random.Random(0)
    nonsense = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 12))) for _ in range(50)
    ]
    pairs, vectors = embedded_queries(searcher, photos)
    kinds = {
        "50 strings of random letters": [hit for hits in hits_of(nonsense) for hit in hits],
        "7 absent things": [hit for hits in hits_of(ABSENT) for hit in hits],
        "10 common nouns, where two captions name it": [
            hit
            for word, hits in zip(COMMON, hits_of(COMMON), strict=True)
            for hit in hits
            if is_named(word, hit.segment.name)
        ],
        "captions, their own photo": [
            hit
            for (name, _), vector in zip(pairs, vectors, strict=True)
            for hit in searcher.find(vector, PAGE)
            if hit.segment.name == name
        ],
    }
    print(f"\n| queries | hits among the first {PAGE} | weak, % |\n|---|---|---|")
    for kind, hits in kinds.items():
        share = 100 * np.mean([is_weak(searcher.embedder, hit) for hit in hits])
        print(f"| {kind} | {len(hits)} | {share:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", type=Path, default=Path("runs/search_quality"))
    parser.add_argument("--choose", action="store_true")
    flags = parser.parse_args()
    if flags.choose:
        sets = {
            "icdar2003": icdar(flags.data, 2003),
            "flickr8k_train": flickr(flags.data, "train", 250),
        }
    else:
        sets = {
            "icdar2015": icdar(flags.data, 2015),
            "flickr8k_test": flickr(flags.data, "test", 500),
        }
    print("| photos | queries | logits a word | R@1 | R@5 |\n|---|---|---|---|---|")
    for label, photos in sets.items():
        searcher = indexed(photos, flags.work / label)
        print_recalls(label, searcher, photos, WEIGHTS if flags.choose else (0, WORD_LOGITS))
    print_weak_shares(searcher, photos)  # on the last set, which is Flickr8k's


if __name__ == "__main__":
    main()
