"""Starting a run in a workdir, or making sure that the run found there is the same one."""

import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from vlmo_jax.checkpoints.bundle import CONFIG
from vlmo_jax.checkpoints.runs import EXPERIMENT
from vlmo_jax.errors import UserError
from vlmo_jax.training.config import flat

MAY_CHANGE = {
    "steps",
    "epochs",
    "learning_rate",
    "data_dir",
    "log_every",
    "eval_every",
    "checkpoint_every",
    "keep_checkpoints",
    "workers",
    "dtype",
}


def describe(config: ConfigDict, samples: list[int]) -> dict[str, Any]:
    """What makes a run this run, as JSON gives it back."""
    return json.loads(json.dumps(flat(config) | {"dataset.samples": samples}))


def check_free(workdir: Path) -> None:
    if workdir.is_file() or ((workdir / CONFIG).exists() and not (workdir / EXPERIMENT).exists()):
        raise UserError(f"{workdir} holds something other than a run. Choose another --workdir.")


def check_same(workdir: Path, experiment: dict[str, Any]) -> None:
    try:
        saved = json.loads((workdir / EXPERIMENT).read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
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
    (scratch := workdir / f".{EXPERIMENT}").write_text(json.dumps(experiment, indent=2))
    scratch.replace(workdir / EXPERIMENT)
