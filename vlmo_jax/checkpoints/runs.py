"""A workdir's Orbax checkpoints. No other module calls Orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import Bundle, read_description
from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import param_shapes
from vlmo_jax.storage.paths import absolute

EXPERIMENT = "experiment.json"  # the training config; it marks a folder as a workdir
LATEST, BEST = "checkpoints", "best"


def saved_step(workdir: Path, series: str = LATEST) -> int | None:
    """The last step of a series that was saved whole."""
    folder = absolute(workdir) / series
    return max(ocp.utils.checkpoint_steps(folder), default=None) if folder.is_dir() else None


class Series:
    """Checkpoints written in the background, of which the last `keep` stay.

    Every host has to make the same calls.
    """

    def __init__(self, workdir: Path, series: str, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            cleanup_tmp_directories=True,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                barrier_sync_key_prefix=series
            ),
        )
        self._folder = absolute(workdir) / series
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, step: int, notes: dict[str, Any], **trees: Any) -> None:
        if step in self._manager.all_steps():  # a best step that a changed run has reached again
            self.delete(step)
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        with self._explained():
            request = ocp.args.Composite(notes=ocp.args.JsonSave(notes), **items)
            self._manager.save(step, args=request, force=True)

    def wait(self) -> None:
        with self._explained():
            self._manager.wait_until_finished()

    def steps(self) -> list[int]:
        self.wait()
        return sorted(self._manager.all_steps())

    def delete(self, step: int) -> None:
        self.wait()
        self._manager.delete(step)

    def close(self) -> None:
        with self._explained():
            self._manager.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise UserError(
                f"Cannot save in {self._folder}: {str(error)[:500]}\nIf the disk is full, make "
                "room. The same command resumes from the last whole checkpoint."
            ) from error


def restore(
    workdir: Path, series: str, step: int, **targets: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The notes, and the trees laid out as their `targets` say, whatever devices saved them."""
    items = {name: ocp.args.StandardRestore(target) for name, target in targets.items()}
    folder = absolute(workdir) / series / str(step)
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
    weights = jax.tree.map(np.asarray, flatten_dict(params, sep="/"))
    return Bundle(config, weights, tokenizer, step=step)
