"""What `finetune:laptop` adds to SigLIP's recall on a test split, over three seeds.

    python benchmarks/fine_tuning.py --dataset=flickr8k

Each run is scored at the step that was best on `val`. The recalls are those of `vlmo eval`.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.cached import with_cache
from benchmarks.paired import Owners, Places, places_of, print_table
from vlmo_jax.configs import finetune
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner
from vlmo_jax.pipeline.datasets import Split


def places(checkpoint: str, split: Split, owners: Owners) -> Places:
    exam = Exam(with_cache(open_runner(checkpoint)[0]), split)
    gallery = Gallery.of(exam)
    print(f"{checkpoint} on {split.name}: {Retrieval().rank(gallery)}", flush=True)
    return places_of(gallery.texts.vectors @ gallery.visuals.vectors.T, owners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, default="runs/fine_tuning")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    config = finetune.get_config("laptop")
    config.update(dataset=flags.dataset, data_dir=flags.data_dir)
    for seed in range(flags.seeds):
        config.seed, start = seed, time.process_time()
        vlmo_jax.train(config, flags.workdir / str(seed))
        print(f"Seed {seed} took {time.process_time() - start:.0f} CPU-seconds.", flush=True)

    test = open_dataset(flags.dataset, flags.data_dir)["test"]
    owners = np.repeat(np.arange(len(test)), test.counts["captions"])
    tuned = [places(f"{flags.workdir}/{seed}:best", test, owners) for seed in range(flags.seeds)]
    rows = {"SigLIP": places(config.init_from, test, owners), "fine-tuned": np.stack(tuned)}
    print_table(test.name, rows, "SigLIP", owners)


if __name__ == "__main__":
    main()
