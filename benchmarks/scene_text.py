"""What the words that OCR reads add to SigLIP's text-to-image recall, or take from it.

    vlmo train --config=vista:siglip --workdir=runs/reader
    vlmo annotate streets --ocr
    python benchmarks/scene_text.py runs/reader --dataset=streets

The recalls are those of `vlmo eval`, without and with `--shuffle_ocr`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.cached import SIGLIP, with_cache
from benchmarks.paired import Owners, Places, places_of, print_table
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.inference.model import open_runner
from vlmo_jax.pipeline.datasets import Split


def places(checkpoint: str, split: Split, owners: Owners, shuffle_ocr: bool = False) -> Places:
    runner = with_cache(open_runner(checkpoint)[0])
    gallery = Gallery.of(Exam(runner, split, shuffle_ocr=shuffle_ocr))
    return places_of(gallery.texts.vectors @ gallery.visuals.vectors.T, owners)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a run of vista:siglip")
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    split = open_dataset(flags.dataset, flags.data_dir)[flags.split]
    owners = np.repeat(np.arange(len(split)), split.counts["captions"])
    rows = {
        "SigLIP": places(SIGLIP, split, owners),
        "with each picture's words": places(flags.checkpoint, split, owners),
        "with another's words": places(flags.checkpoint, split, owners, shuffle_ocr=True),
    }
    print_table(split.name, rows, "SigLIP", owners)


if __name__ == "__main__":
    main()
