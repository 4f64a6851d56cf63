"""Starting a run in a workdir, or making sure that the run found there is the same one."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vlmo_jax.build.config import flat
from vlmo_jax.checkpoints.bundle import CONFIG
from vlmo_jax.checkpoints.runs import EXPERIMENT
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.storage.paths import write_whole

MAY_CHANGE = {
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
}
CHECKED_RECORDS = 32


def describe(config: ConfigDict, samples: Sequence[Samples]) -> dict[str, Any]:
    """What makes a run this run, as JSON gives it back."""
    data = {
        "dataset.samples": list(map(len, samples)),
        "dataset.checksums": [_checksum(each.split) for each in samples],
    }
    return json.loads(json.dumps(flat(config) | data))


def _checksum(split: Split) -> int:
    """Of evenly spaced records, which tells a dataset that was prepared again from other files."""
    checksum = 0
    for index in np.linspace(0, len(split) - 1, CHECKED_RECORDS, dtype=int).tolist():
        record = split[index]
        texts = record.captions, record.questions, record.scene_text, record.objects
        checksum = zlib.crc32(b"".join(record.frames) + json.dumps(texts).encode(), checksum)
    return checksum


def check_free(workdir: Path) -> None:
    a_file = workdir.exists() and not workdir.is_dir()
    if a_file or ((workdir / CONFIG).exists() and not (workdir / EXPERIMENT).exists()):
        raise UserError(f"{workdir} holds something other than a run. Choose another --workdir.")


def check_same(workdir: Path, experiment: dict[str, Any]) -> None:
    try:
        saved = dict(json.loads((workdir / EXPERIMENT).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"Cannot resume without {workdir / EXPERIMENT}: {error}") from error
    changes = [
        f"\n  {key}: {was!r} -> {experiment.get(key)!r}"
        for key, was in saved.items()
        if key not in MAY_CHANGE and was != experiment.get(key)
    ]
    if changes:
        raise UserError(
            f"{workdir} holds a run with another config:{''.join(changes)}\n"
            "Undo these to resume it, or choose another --workdir."
        )


def record(workdir: Path, experiment: dict[str, Any]) -> None:
    workdir.mkdir(parents=True, exist_ok=True)
    write_whole(workdir / EXPERIMENT, json.dumps(experiment, indent=2))
