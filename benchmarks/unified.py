"""One unified model against the three specialists, given their steps together, on rendered data.

    python benchmarks/unified.py [--split=val] [--seed=0] [--workdir=runs/unified]

Finished runs are kept, so it resumes.
"""

import argparse
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

import vlmo_jax
from vlmo_jax.configs import demo, oa_trans, unified, vista
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner
from vlmo_jax.pipeline.datasets import Split


def specialists() -> dict[str, ConfigDict]:
    """The runs that `claims.py` makes. On the demo's own scenes VLMo would score 99."""
    vlmo = demo.get_config()
    vlmo.update(dataset="scenes_hard", steps=500)
    vlmo.model.text_length = 24
    return {
        "VLMo": vlmo,
        "ViSTA": vista.get_config("tiny"),
        "OA-Trans": oa_trans.get_config("tiny"),
    }


def recall(checkpoint: Path, split: Split, ranking: str = "") -> float:
    run, _ = open_runner(checkpoint, ranking=ranking)
    return Retrieval()(Exam(run, split)).scores["t2v_r1"]


def match_accuracy(checkpoint: Path, split: Split) -> float:
    """How often `match` is on the right side of 0.5, for own captions and the next picture's."""
    pictures, captions = zip(*((r.frames[0], r.captions[0]) for r in split), strict=True)
    model = vlmo_jax.load(checkpoint)
    own, other = (model.match(pictures, c) for c in (captions, captions[1:] + captions[:1]))
    return 100 * float(np.mean([own > 0.5, other < 0.5]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workdir", type=Path, default="runs/unified")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    rivals, together = specialists(), unified.get_config("tiny")
    together.steps = sum(config.steps for config in rivals.values())
    folder = flags.workdir / str(flags.seed)
    for name, config in (rivals | {"unified": together}).items():
        config.update(seed=flags.seed, data_dir=flags.data_dir, eval_every=0)
        vlmo_jax.train(config, folder / name)

    print("\n| specialist | dataset | steps | its R@1 | unified R@1 |\n|---|---|---|---|---|")
    for name, config in rivals.items():
        split = open_dataset(config.dataset, flags.data_dir)[flags.split]
        own, ours = (recall(folder / run, split) for run in (name, "unified"))
        print(f"| {name} | {config.dataset} | {config.steps} | {own:.1f} | {ours:.1f} |")
    split = open_dataset(rivals["ViSTA"].dataset, flags.data_dir)[flags.split]
    for ranking in ("image", "switch"):  # the two configs differ in this, so compare like with like
        own, ours = (recall(folder / run, split, ranking) for run in ("ViSTA", "unified"))
        print(f"| ViSTA, both ranked by {ranking} | | | {own:.1f} | {ours:.1f} |")
    split = open_dataset(rivals["VLMo"].dataset, flags.data_dir)[flags.split]
    own, ours = (match_accuracy(folder / run, split) for run in ("VLMo", "unified"))
    print(f"\n`match` is right on {own:.1f}% of pairs for VLMo, and {ours:.1f}% for unified.")


if __name__ == "__main__":
    main()
