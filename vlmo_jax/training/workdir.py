"""Starting a run in a workdir, or making sure that the run found there is the same one."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from vlmo_jax.checkpoints.bundle import CONFIG, TOKENIZER
from vlmo_jax.checkpoints.layout import BEST, EXPERIMENT, LATEST, METRICS, START
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.identity import identity
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.compute import Compute
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.storage.paths import write_whole
from vlmo_jax.storage.workdir_lock import LOCK, is_someone_elses
from vlmo_jax.training.preview import PREVIEW

# What experiment.json holds beside the config's keys and the data's sizes and checksums.
COMPUTE = "run.compute"  # the dtype in use, which is never "auto", and whether pictures are exact
OLD_FLIPS = "run.flips_by_default"  # whether the run began when flips were the default

MAY_CHANGE = {
    COMPUTE,
    OLD_FLIPS,
    "steps",
    "epochs",
    "learning_rate",
    "data_dir",
    "log_every",
    "eval_every",
    "patience",
    "checkpoint_every",
    "keep_checkpoints",
    "workers",
    "dtype",
    "sharding",
    "shard_group",
    "remat",
    "accumulation",
    "deterministic",
}
CHECKED_RECORDS = 32
# What a run replaces or deletes. It only ever adds to tensorboard/.
WRITTEN = {EXPERIMENT, START, CONFIG, TOKENIZER, METRICS, LATEST, BEST, PREVIEW, "parameters.txt"}


def describe(
    settings: Settings, samples: Sequence[Samples], compute: Compute, saved: dict[str, Any]
) -> dict[str, Any]:
    """What makes a run this run, as JSON gives it back. `saved` is what `read` gave, if any."""
    data = {
        COMPUTE: (compute.dtype, compute.exact),
        OLD_FLIPS: saved.get(OLD_FLIPS, False),
        "dataset.samples": list(map(len, samples)),
        "dataset.checksums": [each.split.checksum(CHECKED_RECORDS) for each in samples],
    }
    return json.loads(json.dumps(identity(settings) | data))


def check_free(workdir: Path) -> None:
    """A folder that is no run yet may hold other files, but none that a run would replace."""
    if not workdir.exists():
        return
    if not workdir.is_dir():
        raise UserError(f"{workdir} holds something other than a run. Choose another --workdir.")
    if _is_a_run(workdir):
        return
    # Some disks ignore letter case.
    taken = [each for each in workdir.iterdir() if each.name.lower() in WRITTEN]
    names = sorted(each.name for each in taken if not each.is_dir() or any(each.iterdir()))
    if is_someone_elses(workdir / LOCK):
        names.append(LOCK)
    if names:
        raise UserError(
            f"{workdir} holds something other than a run, and training would replace its "
            f"{', '.join(names)}. Choose another --workdir. If it is a run, its {EXPERIMENT} is "
            "lost or damaged: copy that again."
        )


def _is_a_run(workdir: Path) -> bool:
    """Other tools write an experiment.json too."""
    try:
        saved = json.loads((workdir / EXPERIMENT).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return False
    return isinstance(saved, dict) and "dataset.samples" in saved


def read(workdir: Path) -> dict[str, Any]:
    """What `describe` gave when the run was last started, with what an earlier release left out."""
    try:
        saved = dict(json.loads((workdir / EXPERIMENT).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot resume without {workdir / EXPERIMENT}: {error}") from error
    saved = identity(Settings()) | saved  # a key that an earlier release lacked had its default
    saved.pop("model.hinted_masks", None)  # no longer a key; the checkpoint has the choice
    if COMPUTE not in saved:
        old_auto = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        saved[COMPUTE] = old_auto if saved["dtype"] == "auto" else saved["dtype"], True
        saved[OLD_FLIPS] = saved["augmentation.flip"]
    return saved


def continued(settings: Settings, saved: dict[str, Any]) -> Settings:
    """A run that began when flips were the default goes on with them, and keeps its schedule."""
    if saved and settings.is_presets("min_steps"):
        settings = replace(settings, min_steps=saved["min_steps"])
    if saved.get(OLD_FLIPS) and not settings.augmentation.flip:
        log.info("This run began with augmentation.flip on, which was the default, and keeps it.")
        settings = replace(settings, augmentation=replace(settings.augmentation, flip=True))
    return settings


def check_same(workdir: Path, experiment: dict[str, Any]) -> None:
    changed = {
        key: was
        for key, was in read(workdir).items()
        if key not in MAY_CHANGE and was != experiment.get(key)
    }
    if not changed:
        return
    lines = [f"\n  {key}: {was!r} -> {experiment.get(key)!r}" for key, was in changed.items()]
    if "dataset" in changed:  # its sizes and checksums come back with it
        changed = {key: was for key, was in changed.items() if not key.startswith("dataset.")}
    flags = [_flag(key, was) for key, was in changed.items()]
    undo = f"Pass {' '.join(flags)}" if all(flags) else "Undo these"
    raise UserError(
        f"{workdir} holds a run with another config:{''.join(lines)}\n"
        f"{undo} to resume it, or choose another --workdir."
    )


def _flag(key: str, value: Any) -> str:
    """The flag that sets a key to a number or a text. Empty for what no flag can bring back."""
    settable = isinstance(value, str | int | float) and key != "optimizer.factory"
    return shlex.quote(f"--config.{key}={value}") if settable else ""


def record(workdir: Path, experiment: dict[str, Any]) -> None:
    workdir.mkdir(parents=True, exist_ok=True)
    write_whole(workdir / EXPERIMENT, json.dumps(experiment, indent=2))
