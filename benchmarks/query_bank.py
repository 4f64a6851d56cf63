"""What a query bank adds to a model's text-to-visual recall, with the noise of the difference.

    python benchmarks/query_bank.py --dataset=flickr8k [--split=val]

The recalls are those of `vlmo eval`, without and with `--query_bank`. Each split's vectors are kept
in `--vectors`, which needs a folder of its own for each model and dataset.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.paired import places_of, print_table
from vlmo_jax.evaluation.query_bank import bank_captions
from vlmo_jax.evaluation.tasks import Evaluator
from vlmo_jax.inference.model import open_runner
from vlmo_jax.pipeline.datasets import Dataset, Split


def embedded(checkpoint: str, split: Split, file: Path) -> Mapping[str, np.ndarray]:
    """The vectors `images` and `texts`, and each text's `owner` and wording, in `captions`."""
    if not file.exists():
        runner, _ = open_runner(checkpoint)
        gallery = Evaluator(runner, split, "retrieval").embed()
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            file,
            images=gallery.visuals.vectors,
            texts=gallery.texts.vectors,
            owner=np.repeat(np.arange(len(split)), split.counts["captions"]),
            captions=gallery.captions,
        )
    return dict(np.load(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--checkpoint", default="google/siglip-base-patch16-224")
    parser.add_argument("--split", choices=["test", "val"], default="test")
    parser.add_argument("--vectors", type=Path, default="runs/query_bank")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    dataset = Dataset(flags.dataset, flags.data_dir)
    scored, train = (
        embedded(flags.checkpoint, dataset[split], flags.vectors / f"{split}.npz")
        for split in (flags.split, "train")
    )
    vector_of = dict(zip(train["captions"].tolist(), train["texts"], strict=True))
    captions = bank_captions(dataset["train"], scored["captions"].tolist())
    penalty = vlmo_jax.hub_penalty(scored["images"], np.stack([vector_of[c] for c in captions]))

    scores, owners = scored["texts"] @ scored["images"].T, scored["owner"]
    rows = {
        "no bank": places_of(scores, owners),
        f"a bank of {len(captions):,} captions": places_of(scores - penalty, owners),
    }
    print_table(dataset[flags.split].name, rows, "no bank", owners)


if __name__ == "__main__":
    main()
