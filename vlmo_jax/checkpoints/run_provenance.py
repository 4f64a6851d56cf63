"""The provenance of a workdir's step, from the files that the run keeps."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmo_jax.checkpoints.layout import EXPERIMENT, METRICS, START, VAL_PREFIX
from vlmo_jax.checkpoints.logged import read_logged
from vlmo_jax.checkpoints.provenance import Provenance, as_code, public_name, read_provenance
from vlmo_jax.storage.hub import cached_id


def write_start(workdir: Path, start: Provenance) -> None:
    """By the time of an export, the model that a run began with may be gone or replaced."""
    (workdir / START).write_text(start.to_json(), encoding="utf-8")


def run_provenance(workdir: Path, step: int, stored_scores: Mapping[str, float]) -> Provenance:
    """`stored_scores` are those saved with the step, if any. They go before the log's."""
    try:
        experiment = json.loads((workdir / EXPERIMENT).read_text(encoding="utf-8"))
        start = _start(workdir, experiment)
        provenance = start.after(_describe_run(experiment, step)) if step else start
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return Provenance()  # the weights are good without it

    logged: dict[int, dict[str, float]] = {0: {}, step: {}}
    for line in read_logged(workdir / METRICS):
        logged.get(int(line["step"]), {}).update(line)
    logged[step].update(stored_scores)
    titled = {_title(at): _val_scores(line) for at, line in logged.items()}
    return replace(provenance, scores={title: found for title, found in titled.items() if found})


def _start(workdir: Path, experiment: dict[str, Any]) -> Provenance:
    file = workdir / START
    if file.exists() and (stored := read_provenance(file.read_text(encoding="utf-8"))):
        return stored
    names = filter(None, map(experiment.get, ("init_from", "init_text_from")))
    return Provenance(tuple(map(_model_name, names)))


def _model_name(checkpoint: str) -> str:
    """Only the hub's cache tells an id from a path such as runs/first."""
    return cached_id(checkpoint) or public_name(checkpoint)


def _describe_run(experiment: dict[str, Any], step: int) -> str:
    datasets = [as_code(public_name(each.strip())) for each in experiment["dataset"].split(",")]
    keys = (key for key, weight in experiment.items() if key.startswith("loss.") and weight)
    losses = [key.removeprefix("loss.") for key in keys]
    losses += [own.get("name", own["class"]) for _, own in experiment.get("objectives", ())]
    description = (
        f"Trained on {', '.join(datasets)} ({sum(experiment['dataset.samples']):,} samples) for "
        f"{step:,} steps of {experiment['batch_size']:,} samples. "
        f"Losses: {', '.join(map(as_code, losses))}."
    )
    if teacher := experiment.get("teacher"):
        description += f" Teacher: {as_code(_model_name(teacher))}."
    return description


def _title(step: int) -> str:
    return f"Validation, step {step}" if step else "Validation, before training"


def _val_scores(line: Mapping[str, Any]) -> dict[str, float]:
    return {
        name.removeprefix(VAL_PREFIX): score
        for name, score in line.items()
        if name.startswith(VAL_PREFIX) and isinstance(score, int | float)
    }
