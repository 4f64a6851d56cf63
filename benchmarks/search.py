"""Approximate against exact search, on an index of random clustered vectors.

    python benchmarks/search.py [--vectors=1000000] [--width=256] [--clusters=1000]

A time is one query's, from its vector to ten hits with their files: the median over the queries.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.store.database import BLOCK, DATABASE, Store, Vectors
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.nearest import APPROXIMATE_FROM, cells_file, refresh_cells
from vlmo_jax.search.store.segments import Segment, Stamp

TOP = 10


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def timed(search: Callable[[Any], Iterable[int]], queries: Vectors) -> tuple[list[set[int]], float]:
    found, seconds = [], []
    for query in queries:
        start = time.perf_counter()
        found.append(set(search(query)))
        seconds.append(time.perf_counter() - start)
    return found, 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--clusters", type=int, default=1000)
    parser.add_argument("--queries", type=int, default=100)
    flags = parser.parse_args()
    if flags.vectors < APPROXIMATE_FROM:
        parser.error(f"an index of fewer than {APPROXIMATE_FROM:,} vectors is searched exactly")
    rng = np.random.default_rng(0)

    def directions(count: int) -> Vectors:
        return unit(rng.standard_normal((count, flags.width), np.float32))

    centres = directions(flags.clusters)

    def clustered(count: int, noise: float = 1.0) -> Vectors:
        """With a noise of 1, a vector's cosine with its centre is 0.7."""
        return unit(centres[rng.integers(len(centres), size=count)] + noise * directions(count))

    with tempfile.TemporaryDirectory() as folder:
        store = Store.create(Path(folder), Header(folder, "", "", flags.width, 1, 10))
        flat = faiss.IndexFlatIP(flags.width)
        for first in range(0, flags.vectors, BLOCK):
            rows = range(first, min(first + BLOCK, flags.vectors))
            vectors = clustered(len(rows))
            store.add([Segment(f"{row:09}.jpg", Stamp(0, 0), 1) for row in rows], vectors)
            flat.add(vectors)
        start = time.perf_counter()
        refresh_cells(store)
        print(f"clustering: {time.perf_counter() - start:.0f} s")
        for file in (store.folder / DATABASE, cells_file(store)):
            print(f"{file.name}: {file.stat().st_size / flags.vectors:.0f} bytes a vector")

        def flat_search(query: np.ndarray) -> list[int]:
            return flat.search(query[None], TOP)[1][0].tolist()

        def rows_found_by(find: Finder) -> Callable[[np.ndarray], list[int]]:
            _ = find.nearest  # loads it, which is not timed
            return lambda query: [int(match.segment.name[:9]) for match in find(query, TOP)]

        exact, approximate = (rows_found_by(Finder(store, each)) for each in (True, False))
        print("\n| queries | FAISS flat, ms | exact, ms | approximate, ms | faster | recall@10 |")
        print("|---|---|---|---|---|---|")
        # A text's vector lies far from every picture's, which the second kind imitates.
        for kind, noise in {"like the vectors": 1.0, "far from all vectors": 4.0}.items():
            queries = clustered(flags.queries, noise)
            truth, flat_ms = timed(flat_search, queries)
            (_, exact_ms), (found, ms) = timed(exact, queries), timed(approximate, queries)
            recall = np.mean([len(a & b) for a, b in zip(truth, found, strict=True)]) / TOP
            times = f"{flat_ms:.1f} | {exact_ms:.1f} | {ms:.2f} | {min(flat_ms, exact_ms) / ms:.0f}"
            print(f"| {kind} | {times} | {recall:.3f} |")


if __name__ == "__main__":
    main()
