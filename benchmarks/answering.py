"""How well a model answers questions, with 95% intervals and a control.

    python benchmarks/answering.py CKPT --dataset=daquar [--split=val]

The accuracy is that of `vlmo eval --task=vqa`. The bootstrap draws whole pictures.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.cached import cached_runner
from benchmarks.paired import interval
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.tasks.vqa import Vqa
from vlmo_jax.pipeline.answers import answer_scores, normalise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    run, split = (
        cached_runner(flags.checkpoint),
        open_dataset(flags.dataset, flags.data_dir)[flags.split],
    )
    questions = [question for record in split for question in record.questions]
    owners = np.repeat(np.arange(len(split)), split.counts["questions"])
    is_single = np.array(["," not in question.answer for question in questions])
    print(
        f"| pictures | all {len(questions):,} | the {is_single.sum():,} whose answer is no list |"
    )
    for name, shuffled in [("their own", False), ("shuffled", True)]:
        given = Vqa()(Exam(run, split, shuffle_pictures=shuffled)).predictions
        pairs = zip(questions, given, strict=True)
        earned = np.array(
            [answer_scores(q.answers).get(normalise(a["answer"]), 0) for q, a in pairs]
        )
        of_singles = interval(earned[is_single], owners[is_single])
        print(f"| {name} | {interval(earned, owners)} | {of_singles} |", flush=True)


if __name__ == "__main__":
    main()
