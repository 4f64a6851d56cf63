"""What a query bank adds to SigLIP's text-to-image recall, with the noise of the difference.

    python benchmarks/query_bank.py --dataset=flickr8k [--split=val]

The recalls are those of `vlmo eval`, without and with `--query_bank`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.cached import SIGLIP, with_cache
from benchmarks.paired import places_of, print_table
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.query_bank import bank_captions
from vlmo_jax.inference.model import open_runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    dataset = open_dataset(flags.dataset, flags.data_dir)
    split = dataset[flags.split]
    exam = Exam(with_cache(open_runner(SIGLIP)[0]), split)
    gallery = Gallery.of(exam)
    bank = bank_captions(dataset["train"], gallery.captions)
    penalty = gallery.with_query_bank(bank).visuals.penalty

    scores = gallery.texts.vectors @ gallery.visuals.vectors.T
    owners = np.repeat(np.arange(len(split)), split.counts["captions"])
    rows = {
        "no bank": places_of(scores, owners),
        f"a bank of {len(bank):,} captions": places_of(scores - penalty, owners),
    }
    print_table(split.name, rows, "no bank", owners)


if __name__ == "__main__":
    main()
