"""A workdir's Orbax checkpoints. No other module calls Orbax."""

from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import Bundle, read_description
from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import param_shapes

EXPERIMENT = "experiment.json"  # the training config; it marks a folder as a workdir
LATEST, BEST = "checkpoints", "best"


def saved_step(workdir: Path, series: str = LATEST) -> int | None:
    """The last step of a series that was saved whole."""
    folder = workdir.absolute() / series
    return max(ocp.utils.checkpoint_steps(folder), default=None) if folder.is_dir() else None


class Series:
    """Checkpoints that are written in the background, of which the last `keep` stay."""

    def __init__(self, workdir: Path, series: str, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(workdir.absolute() / series, options=options)

    def save(self, step: int, notes: dict[str, Any], **trees: Any) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        self._manager.save(step, args=ocp.args.Composite(notes=ocp.args.JsonSave(notes), **items))

    def __enter__(self) -> "Series":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        self._manager.close()


def restore(
    workdir: Path, series: str, step: int, **targets: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The notes, and the trees laid out as their `targets` say, whatever devices saved them."""
    items = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
    folder = workdir.absolute() / series / str(step)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
            request = ocp.args.Composite(notes=ocp.args.JsonRestore(), **items)
            restored = dict(reader.restore(folder, args=request))
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise UserError(
            f"Cannot read {folder}: {str(error)[:300]}\n"
            "If it is damaged, move it away to fall back on the checkpoint before it."
        ) from error
    return restored.pop("notes"), restored


def read_run(workdir: Path, best: bool = False) -> Bundle:
    series = BEST if best else LATEST
    step = saved_step(workdir, series)
    if step is None:
        cause = "A best one needs a val split and eval_every." if best else "Let it train longer."
        raise UserError(f"{workdir} has no {'best ' if best else ''}checkpoint yet. {cause}")
    config, tokenizer = read_description(workdir)
    device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    target = jax.tree.map(lambda leaf: leaf.update(sharding=device), param_shapes(config))
    params: Params = restore(workdir, series, step, params=target)[1]["params"]
    return Bundle(config, jax.tree.map(np.asarray, flatten_dict(params, sep="/")), tokenizer)
