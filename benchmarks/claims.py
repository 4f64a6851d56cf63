"""Tests the papers' claims at a small scale, on rendered scenes.

    python benchmarks/claims.py [--claims=experts,negatives] [--seeds=3] [--workdir=runs/claims]

Each claim compares arms that differ in one thing. Finished runs are kept, so it resumes.
"""

import argparse
import contextlib
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import vlmo_jax
from vlmo_jax.configs import demo, oa_trans, vista, vlmo_stage1, vlmo_stage2
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner

Scores = dict[str, float]


class Bench:
    """Trains and scores one arm with one seed."""

    def __init__(self, folder: Path, seed: int, data_dir: str, split: str) -> None:
        self.folder, self.seed, self.data_dir, self.split = folder, seed, data_dir, split

    def train(self, config: ConfigDict, name: str, settings: dict[str, Any]) -> str:
        config.update(seed=self.seed, data_dir=self.data_dir, eval_every=0, checkpoint_every=0)
        config.update_from_flattened_dict(settings)
        vlmo_jax.train(config, self.folder / name)
        return str(self.folder / name)

    def exam(self, checkpoint: str, dataset: str, part: str = "", dtype: str = "auto") -> Exam:
        run, _ = open_runner(checkpoint, dtype=dtype)
        return Exam(run, open_dataset(dataset, self.data_dir)[self.split + part])


HARD = {"dataset": "scenes_hard", "model.text_length": 24}


def vlmo(bench: Bench, changes: dict[str, Any]) -> Scores:
    """The dual encoder's recall, and how well the fusion encoder alone orders its top five."""
    checkpoint = bench.train(demo.get_config(), "pairs", HARD | {"steps": 500} | changes)
    exam = bench.exam(checkpoint, "scenes_hard")
    gallery = Gallery.of(exam)
    similarity = gallery.texts.vectors @ gallery.visuals.vectors.T
    np.fill_diagonal(similarity, np.inf)  # a scene has one caption, so its own picture comes first
    candidates = np.argsort(-similarity)[:, :5]
    pictures = [exam.split[int(index)].frames[0] for index in candidates.flat]
    matches = vlmo_jax.load(checkpoint).match(pictures, np.repeat(gallery.captions, 5).tolist())
    own, others = np.split(matches.reshape(-1, 5), [1], axis=1)
    return {
        "R@1": Retrieval().rank(gallery).scores["t2v_r1"],
        "ITM, 1 of 5": 100 * float(np.mean((own > others).all(axis=1))),
    }


def scenes(bench: Bench, dtype: str) -> Scores:
    """The demo, trained and scored in one type."""
    checkpoint = bench.train(demo.get_config(), "pairs", {"dtype": dtype})
    return {"R@1": Retrieval()(bench.exam(checkpoint, "scenes", dtype=dtype)).scores["t2v_r1"]}


def staged(bench: Bench) -> Scores:
    short = HARD | {"steps": 300}
    images = bench.train(vlmo_stage1.get_config("tiny"), "images", short)
    text = bench.train(vlmo_stage2.get_config("tiny"), "text", short | {"init_from": images})
    return vlmo(bench, {"init_from": text})


def signs(bench: Bench, changes: dict[str, Any]) -> Scores:
    checkpoint = bench.train(vista.get_config("tiny"), "pairs", changes)
    kinds = "quoted", "plain"
    exams = {kind: bench.exam(checkpoint, "scenes_signs", f"_{kind}") for kind in kinds}
    return {f"R@1, {kind}": Retrieval()(exam).scores["t2v_r1"] for kind, exam in exams.items()}


def clips(bench: Bench, changes: dict[str, Any]) -> Scores:
    """Recall, and how often a caption prefers its clip to the same frames in reverse."""
    checkpoint = bench.train(oa_trans.get_config("tiny"), "pairs", changes)
    exam = bench.exam(checkpoint, "scenes_clips")
    gallery = Gallery.of(exam)
    texts, videos = gallery.texts.vectors, gallery.visuals.vectors
    margins = np.sum(texts * (videos - videos[np.arange(len(videos)) ^ 1]), axis=1)
    lines = Path(checkpoint, "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    speed = statistics.median(json.loads(line)["samples_per_second"] for line in lines)
    return {
        "R@1": Retrieval().rank(gallery).scores["t2v_r1"],
        "direction": 100 * float(np.mean(np.where(abs(margins) < 1e-6, 0.5, margins > 0))),
        "ms a step": 1000 * oa_trans.get_config("tiny").batch_size / speed,
    }


NO_OBJECTS = {"loss.tag": 0.0, "loss.mask": 0.0}
NO_OCR = {"scene_text.layers": 0, "loss.ftc": 0.0, "loss.itc": 1.0}
FTC_ALONE = {"loss.itc": 0.0, "loss.ftc": 1.0, "scene_text.ranking": "fusion"}
# With one layer the image token cannot see OCR, so only the fusion token can rank by it.
ONE_LAYER = {"scene_text.layers": 1, "scene_text.ranking": "switch"}

ARMS: dict[str, Callable[[Bench], Scores]] = {
    "vlmo": lambda bench: vlmo(bench, {}),
    "shared_feed_forward": lambda bench: vlmo(bench, {"model.experts": False}),
    "local_negatives": lambda bench: vlmo(bench, {"negatives.group": 4}),
    "random_negatives": lambda bench: vlmo(bench, {"negatives.hard": False}),
    "staged": staged,
    "patch_dropout": lambda bench: vlmo(bench, {"model.patch_dropout": 0.25}),
    "one_negative": lambda bench: vlmo(bench, {"negatives.per_row": 1}),
    "demo_float32": lambda bench: scenes(bench, "float32"),
    "demo_bfloat16": lambda bench: scenes(bench, "bfloat16"),
    "vista": lambda bench: signs(bench, {}),
    "no_ocr": lambda bench: signs(bench, NO_OCR),
    "ftc_alone": lambda bench: signs(bench, FTC_ALONE),
    "one_layer": lambda bench: signs(bench, ONE_LAYER),
    "no_object_term": lambda bench: clips(bench, NO_OBJECTS),
    "frame_averaging": lambda bench: clips(bench, NO_OBJECTS | {"video.layers": 0}),
    "tag": lambda bench: clips(bench, {"loss.mask": 0.0}),
    "mask": lambda bench: clips(bench, {"loss.tag": 0.0}),
    "tag_and_mask": lambda bench: clips(bench, {}),
}
CLAIMS = {
    "experts": ["vlmo", "shared_feed_forward"],
    "negatives": ["vlmo", "local_negatives", "random_negatives"],
    "less_work": ["vlmo", "patch_dropout", "one_negative"],
    "precision": ["demo_float32", "demo_bfloat16"],
    "stages": ["vlmo", "staged"],
    "scene_text": ["vista", "no_ocr", "ftc_alone", "one_layer"],
    "motion": ["no_object_term", "frame_averaging"],
    "objects": ["no_object_term", "tag", "mask", "tag_and_mask"],
}


def measure(arm: str, bench: Bench) -> Scores:
    result = bench.folder / f"{bench.split}.json"
    if not result.exists():
        bench.folder.mkdir(parents=True, exist_ok=True)
        start = time.perf_counter()
        with (bench.folder / "log.txt").open("a") as log, contextlib.redirect_stdout(log):
            scores = ARMS[arm](bench)
        result.write_text(json.dumps(scores | {"seconds": time.perf_counter() - start}))
    return json.loads(result.read_text())


def spread(values: list[float]) -> str:
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claims", default=",".join(CLAIMS), help=", ".join(CLAIMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--workdir", type=Path, default="runs/claims")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()
    claims = flags.claims.split(",")
    if not set(claims) <= CLAIMS.keys() or flags.seeds < 1:
        parser.error(f"give one seed or more, and claims out of {', '.join(CLAIMS)}")

    for claim in claims:
        for number, arm in enumerate(CLAIMS[claim]):
            folders = [flags.workdir / arm / str(seed) for seed in range(flags.seeds)]
            benches = [Bench(f, s, flags.data_dir, flags.split) for s, f in enumerate(folders)]
            runs = [measure(arm, bench) for bench in benches]
            if not number:
                print(f"\n| {claim} | {' | '.join(runs[0])} |\n|{'---|' * (1 + len(runs[0]))}")
            cells = (spread([run[name] for run in runs]) for name in runs[0])
            print(f"| {arm.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
