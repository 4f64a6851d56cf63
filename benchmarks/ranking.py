"""Measures the time and memory of ranking random embeddings both ways.

python benchmarks/ranking.py [--pictures=5000]
"""

import argparse
import time
import tracemalloc

import numpy as np

from vlmo_jax.evaluation.ranking import ranks, sides

CAPTIONS_EACH, WIDTH = 5, 768


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=5000)
    pictures = parser.parse_args().pictures

    tracemalloc.start()  # NumPy reports its arrays to it
    rng, owners = np.random.default_rng(0), np.repeat(np.arange(pictures), CAPTIONS_EACH)
    vectors = (rng.standard_normal((rows, WIDTH), np.float32) for rows in (len(owners), pictures))
    texts, visuals = sides(next(vectors), next(vectors), owners)
    start = time.perf_counter()
    ranks(texts, visuals), ranks(visuals, texts)
    print(f"{len(owners):,} captions, {pictures:,} pictures: {time.perf_counter() - start:.0f} s")
    print(f"peak memory with the embeddings: {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
