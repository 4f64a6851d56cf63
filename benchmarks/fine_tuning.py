"""What `finetune:laptop` adds to SigLIP's recall on a test split, over three seeds.

    python benchmarks/fine_tuning.py --dataset=aerial [--matryoshka]

Each run is scored at the step that was best on `val`. The recalls are those of `vlmo eval`.
A second table has the mean recall of the same vectors in fewer bytes.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.cached import with_cache
from vlmo_jax.configs import finetune
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.paired import changes
from vlmo_jax.evaluation.similarity import Side
from vlmo_jax.evaluation.tasks.base import Result
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.small_vectors import dequantized, quantized, shortened

SCORES = ("t2v_r1", "t2v_r5", "t2v_r10", "v2t_r1", "v2t_r5", "v2t_r10", "mean_recall")
SIZES = [
    (768, "float32"),
    (768, "int8"),
    (256, "int8"),
    (128, "int8"),
    (768, "binary"),
    (64, "int8"),
]


def score(seeds: Sequence[Result], name: str) -> str:
    """With the standard deviation of the seeds, where there are several."""
    values = np.array([each.scores[name] for each in seeds])
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(seeds) > 1 else "")


def change(seeds: Sequence[Result], baseline: Sequence[Result], name: str) -> str:
    """Of the mean over the seeds, with its paired interval."""

    def marks(results: Sequence[Result]) -> dict:
        values = np.mean([each.marks[name].values for each in results], axis=0)
        return {name: results[0].marks[name]._replace(values=values)}

    return format(changes(marks(seeds), marks(baseline))[name], "+.1f")


def ranked(galleries: Sequence[Gallery], dimensions: int, precision: str) -> list[Result]:
    def small(side: Side) -> Side:
        stored = quantized(shortened(side.vectors, dimensions), precision)
        return replace(side, vectors=dequantized(stored))

    smaller = (replace(x, texts=small(x.texts), visuals=small(x.visuals)) for x in galleries)
    return list(map(Retrieval().rank, smaller))


def print_tables(start: Sequence[Gallery], tuned: Sequence[Gallery]) -> None:
    before, after = ranked(start, *SIZES[0]), ranked(tuned, *SIZES[0])
    print("", "", *SCORES, "", sep=" | ")
    print("", "SigLIP", *(score(before, name) for name in SCORES), "", sep=" | ")
    print("", "fine-tuned", *(score(after, name) for name in SCORES), "", sep=" | ")
    print("", "change", *(change(after, before, name) for name in SCORES), "", sep=" | ")

    print("\n | bytes | vector | SigLIP | fine-tuned | change from its whole vectors |")
    for dimensions, precision in SIZES:
        size = quantized(np.ones(dimensions, np.float32), precision).nbytes
        both = [ranked(galleries, dimensions, precision) for galleries in (start, tuned)]
        recalls = [score(each, "mean_recall") for each in both]
        lost = change(both[1], after, "mean_recall")
        print("", size, f"{dimensions} x {precision}", *recalls, lost, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--matryoshka", action="store_true", help="add loss.matryoshka")
    parser.add_argument("--workdir", type=Path, default="runs/fine_tuning")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    config = finetune.get_config("laptop")
    config.update(dataset=flags.dataset, data_dir=flags.data_dir)
    config.loss.matryoshka = float(flags.matryoshka)
    for seed in range(flags.seeds):
        config.seed, start = seed, time.process_time()
        vlmo_jax.train(config, flags.workdir / str(seed))
        print(f"Seed {seed} took {time.process_time() - start:.0f} CPU-seconds.", flush=True)

    split = open_dataset(flags.dataset, flags.data_dir)[flags.split]

    def gallery(checkpoint: str) -> Gallery:
        return Gallery.of(Exam(with_cache(open_runner(checkpoint)[0]), split))

    tuned = [gallery(f"{flags.workdir}/{seed}:best") for seed in range(flags.seeds)]
    print_tables([gallery(config.init_from)], tuned)


if __name__ == "__main__":
    main()
