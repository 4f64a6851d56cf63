"""What the default speed costs: SigLIP's vectors and recall, beside those of `dtype=float32`.

usage: python benchmarks/fidelity.py DATASET [DATA_DIR]
"""

import sys

import numpy as np

from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner

SIGLIP = "google/siglip-base-patch16-224"


def main(dataset: str, data_dir: str = "") -> None:
    split, galleries = open_dataset(dataset, data_dir)["test"], []
    for dtype in ("float32", "auto"):
        exam = Exam(open_runner(SIGLIP, dtype=dtype)[0], split)
        galleries.append(Gallery.of(exam))
        print(f"{dtype}: {Retrieval().rank(galleries[-1])}", flush=True)
    for side in ("visuals", "texts"):
        exact, quick = (getattr(gallery, side).vectors for gallery in galleries)
        print(f"least cosine of the {side}: {np.sum(exact * quick, axis=1).min():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
