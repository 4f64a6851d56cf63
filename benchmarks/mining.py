"""What `vlmo mine` finds, and how long its sweep takes.

    python benchmarks/mining.py speed --pictures=8192 --texts=40960
    python benchmarks/mining.py margins aerial.parquet

`speed` takes random vectors, beside FAISS's exact search, which has no ceilings to heed.
`margins` takes what `vlmo embed` wrote for SigLIP and the UCM captions, in which photos 1 to 100
are of the first kind of place, and so on.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from vlmo_jax.embedding.negatives import NONE, ceilings_of, hardest
from vlmo_jax.inference.small_vectors import unit_length

COUNT = 5  # negatives for each picture
SIGLIP_SCALE = 117.3  # from a cosine to a logit


def speed(options: argparse.Namespace) -> None:
    import faiss

    rng = np.random.default_rng(0)
    pictures = unit_length(rng.standard_normal((options.pictures, 768), np.float32))
    texts = unit_length(rng.standard_normal((options.texts, 768), np.float32))
    ceilings = np.full(len(pictures), 0.1, np.float32)
    searches: dict[str, Callable[[], object]] = {
        "ours, with compiling": lambda: hardest(pictures, texts, ceilings, COUNT),
        "FAISS": lambda: faiss.knn(pictures, texts, COUNT, faiss.METRIC_INNER_PRODUCT),
    }
    for name, search in searches.items():
        start = time.process_time()
        search()
        print(f"{name}: {time.process_time() - start:.1f} CPU-seconds")


def margins(options: argparse.Namespace) -> None:
    table = pq.read_table(options.file)

    def distinct(key: str, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        names, first, of_row = np.unique(table[key], return_index=True, return_inverse=True)
        return names, np.stack(table[column].to_numpy())[first], of_row

    files, pictures, owners = distinct("id", "embedding")
    _, texts, captions = distinct("text", "text_embedding")
    own = np.zeros((len(pictures), len(texts)))
    own[owners, captions] = 1
    kinds = np.array([(int(Path(file).stem) - 1) // 100 for file in files])
    of_its_kind, of_a_twin = (kinds[:, None] == kinds) @ own > 0, own @ own.T @ own > 0

    found = {"none": np.argsort(np.where(own, np.inf, -pictures @ texts.T))[:, :COUNT]}
    for margin in (0, 1, 2, 4):
        ceilings = ceilings_of(pictures, texts, owners, captions, margin / SIGLIP_SCALE)
        found[str(margin)] = hardest(pictures, texts, ceilings, COUNT)
    for name, numbers in found.items():
        twin, kind = (
            np.take_along_axis(each, numbers, axis=1)[numbers != NONE].mean()
            for each in (of_a_twin, of_its_kind)
        )
        print(f"margin {name}: {twin:.0%} of a photo that shares a caption, {kind:.0%} of its kind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed")
    timing.add_argument("--pictures", type=int, default=8192)
    timing.add_argument("--texts", type=int, default=40960)
    timing.set_defaults(run=speed)
    judging = commands.add_parser("margins")
    judging.add_argument("file")
    judging.set_defaults(run=margins)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
