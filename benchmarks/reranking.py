"""What `--rerank` adds to a model's own text-to-image recall, with a control.

    python benchmarks/reranking.py CKPT --dataset=flickr8k [--split=val]

In the control, the towers find each shortlist as before, and the fusion layers see other pictures.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.cached import cached_runner
from benchmarks.paired import Places, print_table
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.recall import RECALL_AT


def places(gallery: Gallery, shortlist: int) -> Places:
    text_to_image, _ = gallery.ranks(shortlist)
    return np.stack([text_to_image.within(k) for k in RECALL_AT], axis=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--rerank", type=int, default=10)
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    run, split = (
        cached_runner(flags.checkpoint),
        open_dataset(flags.dataset, flags.data_dir)[flags.split],
    )
    gallery = Gallery.of(Exam(run, split))
    control = replace(gallery, exam=Exam(run, split, shuffle_pictures=True))
    rows = {
        "the dual encoder": places(gallery, 0),
        f"top {flags.rerank} re-ranked": places(gallery, flags.rerank),
        "re-ranked by other pictures": places(control, flags.rerank),
    }
    owners = np.repeat(np.arange(len(split)), split.counts["captions"])
    print_table(split.name, rows, "the dual encoder", owners)


if __name__ == "__main__":
    main()
