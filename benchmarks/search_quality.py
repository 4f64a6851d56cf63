"""What written words do to R@1 in one mixed library, and which hits are marked as weak.

    python benchmarks/search_quality.py [--data=../shared/data] [--checkpoint=runs/reader]
    python benchmarks/search_quality.py --choose

With --choose it tries other constants, on other queries than those that are reported. A run of
`vista:siglip` as --checkpoint reads signs in both columns. The indexes stay in --work.
"""

import argparse
import random
import string
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.search_queries import Library, Query, for_choosing, reported
from vlmo_jax.search.indexing.build import DEFAULT_CHECKPOINT
from vlmo_jax.search.querying import strength, written
from vlmo_jax.search.querying.finder import Match
from vlmo_jax.search.querying.searcher import Follower, Searcher

LETTERS, THRESHOLDS = (0.7, 0.9, 1.1, 1.4), (0.04, 0.05, 0.06, 0.07)
PAGE = 24
ABSENT = ("a cactus", "lasagna", "a bar chart", "a koala", "a lighthouse", "a tank")


def indexed(library: Library, work: Path, checkpoint: str) -> Searcher:
    (folder := work / "photos").mkdir(parents=True, exist_ok=True)
    for file in library.files:
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file.resolve())
    index = work / f"index-{Path(checkpoint).name}"
    vlmo_jax.build_index(folder, index, checkpoint, ocr=True)
    searcher = Follower(index, "", exact=True).current()
    searcher.embedder.text = cache(searcher.embedder.text)  # type: ignore[method-assign]
    return searcher


def is_right(match: Match, query: Query) -> bool:
    return not query.right.isdisjoint([match.segment.name, *match.copies])


def print_recalls(searcher: Searcher, library: Library) -> None:
    print("\n| queries | count | R@1 without --ocr | with it | lost | gained |")
    print("|---|---|---|---|---|---|")
    for kind, queries in library.queries.items():
        vectors = (searcher.embedder.text(query.text) for query in queries)
        plain = [searcher.by_vector(vector, 1)[0] for vector in vectors]
        reading = [searcher.by_words(query.text, 1)[0] for query in queries]
        before, after = (np.array([*map(is_right, hits, queries)]) for hits in (plain, reading))
        recalls = f"{100 * before.mean():.1f} | {100 * after.mean():.1f}"
        changes = f"{(before & ~after).sum()} | {(after & ~before).sum()}"
        print(f"| {kind} | {len(queries)} | {recalls} | {changes} |", flush=True)


def print_weak_shares(searcher: Searcher, library: Library) -> None:
    def row(kind: str, hits: list[Match]) -> None:
        share = 100 * (len(hits) - searcher.count_strong(hits)) / max(len(hits), 1)
        print(f"| {kind} | {len(hits)} | {share:.1f} |", flush=True)

    print("\n| hits | count | weak, % |\n|---|---|---|")
    for kind, queries in library.queries.items():
        firsts = ((searcher.by_words(query.text, 1)[0], query) for query in queries)
        row(f"right first hits of {kind}", [hit for hit, query in firsts if is_right(hit, query)])
    rng = random.Random(0)
    letters = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 12))) for _ in range(50)
    ]
    for kind, texts in {"random letters": letters, "absent things": ABSENT}.items():
        hits = [hit for text in texts for hit in searcher.by_words(text, PAGE)]
        row(f"the first {PAGE} hits of {kind}", hits)


def print_choices(searcher: Searcher, library: Library) -> None:
    for letter in LETTERS:
        print(f"\nLogits a letter: {letter}")
        with patch.object(written, "LETTER", letter):
            print_recalls(searcher, library)
    for threshold in THRESHOLDS:
        print(f"\nWeak below: {threshold}")
        with patch.dict(strength.WEAK_BELOW, {searcher.embedder.fingerprint: threshold}):
            print_weak_shares(searcher, library)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", type=Path, default=Path("runs/search_quality"))
    parser.add_argument("--checkpoint", default=DEFAULT_CHECKPOINT)
    parser.add_argument("--choose", action="store_true")
    flags = parser.parse_args()
    make = for_choosing if flags.choose else reported
    library = make(flags.data)
    searcher = indexed(library, flags.work / make.__name__, flags.checkpoint)
    if flags.choose:
        return print_choices(searcher, library)
    print_recalls(searcher, library)
    print_weak_shares(searcher, library)


if __name__ == "__main__":
    main()
