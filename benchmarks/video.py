"""What helps SigLIP to find clips: more frames, frames weighted by the query, or OA-Trans.

    vlmo prepare msrvtt MSRVTT --name=clips --protocol=all_captions --max_frames=8 \\
        --holdout=val:0.25
    vlmo annotate clips --objects --split=train --detector_size=256
    python benchmarks/video.py --dataset=clips --split=val [--arms tag mask] [--steps=94]

Choose on `val`, and then give `--split=test` once. Each method is scored without and with a query
bank. Frames and captions pass through the frozen layers once, in the cache of `cache_frozen`.
The vectors of each model are kept in `--workdir`, so it resumes.
"""

import argparse
import contextlib
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.cached import with_cache
from benchmarks.paired import Places, places_of, print_table
from vlmo_jax.configs import oa_trans
from vlmo_jax.data import open_dataset
from vlmo_jax.evaluation.query_bank import bank_captions, penalty_of
from vlmo_jax.evaluation.similarity import FRAME_TEMPERATURE, pooled_similarity
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.models.model import CachedLayers, Model
from vlmo_jax.pipeline.datasets import Dataset, Split

RECIPE = oa_trans.get_config("laptop")
SPLITS = ("val", "test")
MOST_FRAMES = 8
TEMPERATURES = (0.1, 0.03, 0.01, 0.003)  # of the softmax over a clip's frames
AVERAGE = np.inf  # the temperature at which all frames count alike
BASELINE = "4 frames, averaged"
ARMS = {  # a preset, and the weights of its object terms
    "no_object_term": ("laptop", {"tag": 0.0, "mask": 0.0}),
    "tag": ("laptop", {"tag": 0.5, "mask": 0.0}),
    "mask": ("laptop", {"tag": 0.0, "mask": 0.5}),
    "tag_and_mask": ("laptop", {"tag": 0.5, "mask": 0.5}),
    "time": ("laptop,time", {"tag": 0.0, "mask": 0.0}),
}

FrameVectors = Float[np.ndarray, "clips frames width"]
Scores = Float[np.ndarray, "texts clips"]
# A model's vectors: those of `captions` as "texts", and each split's clips under its name.
Embedded = Mapping[str, np.ndarray]


class Ranked(NamedTuple):
    """The place of each query's own clip."""

    without_bank: Places
    with_bank: Places


class Bench:
    """Embeds a dataset, and ranks one of its splits."""

    def __init__(self, dataset: Dataset, split: str) -> None:
        self.dataset, self.split = dataset, split
        self.captions = sorted(
            {caption for name in ("train", *SPLITS) for caption in captions_of(dataset[name])}
        )
        queries = captions_of(dataset[split])
        self.bank = bank_captions(dataset["train"], queries)
        self.owners = np.repeat(np.arange(len(dataset[split])), dataset[split].counts["captions"])
        row_of = {caption: row for row, caption in enumerate(self.captions)}
        self._query_rows = [row_of[caption] for caption in queries]
        self._bank_rows = [row_of[caption] for caption in self.bank]

    def embed(self, checkpoint: str, frames: int, file: Path) -> None:
        runner = cached_runner(checkpoint)
        texts = runner(Model.encode_text, map(runner.text, self.captions), len(self.captions))
        clips = {name: clip_vectors(runner, self.dataset[name], frames) for name in SPLITS}
        np.savez(file, allow_pickle=False, texts=texts, **clips)

    def rank(self, scores: Scores) -> Ranked:
        of_queries, of_bank = scores[self._query_rows], scores[self._bank_rows]
        penalty = penalty_of(of_bank.T)
        return Ranked(*(places_of(x, self.owners) for x in (of_queries, of_queries - penalty)))

    def report(self, title: str, methods: dict[str, Ranked], baseline: str) -> None:
        rows = {name: each.without_bank for name, each in methods.items()}
        print_table(title, rows, baseline, self.owners)
        rows = {name: each.with_bank for name, each in methods.items()}
        print_table(f"{title}, with a query bank", rows, baseline, self.owners)


def captions_of(split: Split) -> list[str]:
    return [caption for record in split for caption in record.captions]


def cached_runner(checkpoint: str) -> Runner:
    """It shares its cache with the training runs."""
    runner, _ = open_runner(checkpoint)
    vision = runner.config.vision_side.stack
    layers = CachedLayers(vision.layers - vision.time_layers, RECIPE.optimizer.freeze_layers)
    return with_cache(runner, layers)


def clip_vectors(runner: Runner, split: Split, frames: int) -> FrameVectors:
    """A vector for each frame or, from a model that attends across frames, one for the clip."""
    clips = [
        [record.frames[number] for number in sample_indices(len(record.frames), frames)]
        for record in split
    ]
    if not runner.config.vision_side.stack.time_layers:
        clips = [[frame] for clip in clips for frame in clip]
    vectors = runner(Model.encode_visual, map(runner.visual, clips), len(clips))
    return vectors.reshape(len(split), -1, vectors.shape[-1])


def without_training(bench: Bench, temperatures: list[float], file: Path) -> dict[str, Ranked]:
    if not file.exists():
        bench.embed(RECIPE.init_from, MOST_FRAMES, file)
    embedded: Embedded = np.load(file)
    texts, frames = embedded["texts"], embedded[bench.split]
    methods = {}
    for count in (1, 2, 4, 8):
        chosen = frames[:, sample_indices(MOST_FRAMES, count)]
        name = "1 frame" if count == 1 else f"{count} frames, averaged"
        methods[name] = bench.rank(pooled_similarity(texts, chosen, AVERAGE))
        for temperature in temperatures if count >= 4 else ():
            name = f"{count} frames, weighted by the query at {temperature}"
            methods[name] = bench.rank(pooled_similarity(texts, chosen, temperature))
    return methods


def trained(bench: Bench, config: ConfigDict, folder: Path) -> Embedded:
    """The vectors of the run's last step."""
    file = folder / "vectors.npz"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        start = time.process_time()
        with (folder / "log.txt").open("a") as log, contextlib.redirect_stdout(log):
            vlmo_jax.train(config, folder / "run")
            print(f"Training took {time.process_time() - start:.0f} CPU-seconds.")
        bench.embed(str(folder / "run"), config.video.frames, file)
    return np.load(file)


def ranked_by_seed(bench: Bench, runs: list[Embedded], temperature: float) -> Ranked:
    scores = (pooled_similarity(run["texts"], run[bench.split], temperature) for run in runs)
    without_bank, with_bank = zip(*map(bench.rank, scores), strict=True)
    return Ranked(np.stack(without_bank), np.stack(with_bank))


def config_of(arm: str, seed: int, flags: argparse.Namespace) -> ConfigDict:
    preset, terms = ARMS[arm]
    config = oa_trans.get_config(preset)
    config.update(dataset=flags.dataset, data_dir=flags.data_dir, steps=flags.steps, seed=seed)
    config.update(eval_every=0, checkpoint_every=0)
    config.loss.update(terms)
    return config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=SPLITS, required=True)
    parser.add_argument("--temperatures", type=float, nargs="*", default=TEMPERATURES)
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--workdir", type=Path, default="runs/video")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()
    workdir = flags.workdir / flags.dataset
    workdir.mkdir(parents=True, exist_ok=True)

    dataset = open_dataset(flags.dataset, flags.data_dir)
    if any(len(record.frames) > MOST_FRAMES for record in dataset[flags.split]):
        # Otherwise the baseline's 4 frames out of 8 would not be those that the runs see.
        parser.error(f"prepare the dataset with --max_frames={MOST_FRAMES}")
    bench = Bench(dataset, flags.split)
    methods = without_training(bench, flags.temperatures, workdir / "siglip.npz")
    plain = methods[BASELINE]
    rows = {"no bank": plain.without_bank, f"{len(bench.bank):,} captions": plain.with_bank}
    print_table("The query bank", rows, "no bank", bench.owners)
    bench.report("SigLIP", methods, BASELINE)

    arms = {}
    for arm in flags.arms:
        folder = workdir / f"{flags.steps}_steps" / arm
        runs = [
            trained(bench, config_of(arm, seed, flags), folder / str(seed))
            for seed in range(flags.seeds)
        ]
        arms[arm.replace("_", " ")] = ranked_by_seed(bench, runs, AVERAGE)
        if arm == "no_object_term":
            weighted = ranked_by_seed(bench, runs, FRAME_TEMPERATURE)
            arms["the same, frames weighted"] = weighted
            rows = {
                "SigLIP": plain.without_bank,
                "trained, with weighted frames and a query bank": weighted.with_bank,
            }
            print_table("The whole recipe", rows, "SigLIP", bench.owners)
    if arms:
        bench.report("Trained, beside SigLIP", {BASELINE: plain} | arms, BASELINE)
        bench.report("Trained, beside the first", arms, next(iter(arms)))


if __name__ == "__main__":
    main()
