"""Measures the time and memory of ranking random embeddings both ways, compiling included.

python benchmarks/ranking.py [--pictures=5000] [--captions_each=5]
"""

import argparse
import resource
import time

import jax
import numpy as np

from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.similarity import sides

WIDTH = 768


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=5000)
    parser.add_argument("--captions_each", type=int, default=5)
    flags = parser.parse_args()

    rng, pictures = np.random.default_rng(0), flags.pictures
    owners = np.repeat(np.arange(pictures), flags.captions_each)
    vectors = (rng.standard_normal((rows, WIDTH), np.float32) for rows in (len(owners), pictures))
    texts, visuals = sides(next(vectors), next(vectors), owners)
    print(f"{len(owners):,} captions, {pictures:,} pictures, on {jax.default_backend()}")
    start, cpu_start = time.perf_counter(), time.process_time()
    rank(texts, visuals)
    print(f"{time.perf_counter() - start:.2f} s, {time.process_time() - cpu_start:.2f} CPU-seconds")
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"the process's peak memory, with the embeddings: {kibibytes * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
