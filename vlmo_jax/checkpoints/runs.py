"""A workdir's Orbax checkpoints. No other module calls Orbax."""

import json
import logging
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import (
    Bundle,
    check_description,
    check_weights,
    description_checksums,
    read_description,
)
from vlmo_jax.checkpoints.layout import BEST, LATEST
from vlmo_jax.checkpoints.layout import EXPERIMENT as EXPERIMENT
from vlmo_jax.checkpoints.run_provenance import run_provenance
from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError, explained
from vlmo_jax.storage.checksums import text_checksum, tree_checksums
from vlmo_jax.storage.paths import absolute, is_remote, remove

NOTES, CHECKSUMS = "notes", "checksums"  # JSON items. The first checkpoints have no checksums.
CHECKSUMS_VERSION = 1
# Orbax's name for a step that it is writing on a disk, and all that a step's folder can hold.
UNFINISHED = re.compile(r"\d+\.orbax-checkpoint-tmp[-\d]*")
IN_A_STEP = re.compile(
    rf"(params|optimizer|unaveraged|{NOTES}|{CHECKSUMS}|_CHECKPOINT_METADATA)(\.orbax-.*)?"
)

# On a CPU we wait for each save on purpose, which Orbax takes for saving too often.
logging.getLogger("absl").addFilter(lambda line: "Waiting for previous save" not in str(line.msg))


def saved_step(workdir: Path, series: str = LATEST) -> int | None:
    """The last step of a series that was saved whole. A step's folder is named by digits alone."""
    return max(_whole_steps(absolute(workdir) / series), default=None)


def _whole_steps(folder: Path) -> set[int]:
    found = ocp.step.standard_name_format().find_all(folder) if folder.is_dir() else ()
    return {each.step for each in found}


def _remove_unfinished(folder: Path) -> None:
    """Removes saves that were cut short. In a bucket, Orbax would take any folder for one."""
    whole = _whole_steps(folder)
    for path in list(folder.iterdir()) if folder.is_dir() else ():
        # A bucket cannot rename, so there a step has its final name from the start.
        unmarked = is_remote(folder) and path.name.isdecimal() and int(path.name) not in whole
        if UNFINISHED.fullmatch(path.name) or (unmarked and _holds_only_a_save(path)):
            remove(path)


def _holds_only_a_save(path: Path) -> bool:
    return path.is_dir() and all(IN_A_STEP.fullmatch(each.name) for each in path.iterdir())


class Series:
    """Checkpoints written in the background, of which the last `keep` stay.

    Every host has to make the same calls.
    """

    def __init__(self, workdir: Path, series: str, keep: int) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                barrier_sync_key_prefix=series
            ),
        )
        self._folder = absolute(workdir) / series
        if hosts.is_leader():
            _remove_unfinished(self._folder)
        self._manager = ocp.CheckpointManager(self._folder, options=options)
        self._description = description_checksums(workdir)

    def save(self, step: int, notes: dict[str, Any], **trees: Any) -> None:
        """It becomes the last step: later ones are of a course that a resumed run has left."""
        for abandoned in [each for each in self._manager.all_steps() if each >= step]:
            self.delete(abandoned)
        checksums = {
            "format_version": CHECKSUMS_VERSION,
            "description": self._description,
            "contents": _checksums(notes, trees),
        }
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items |= {NOTES: ocp.args.JsonSave(notes), CHECKSUMS: ocp.args.JsonSave(checksums)}
        with self._explained():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def wait(self) -> None:
        with self._explained():
            self._manager.wait_until_finished()

    def steps(self) -> list[int]:
        self.wait()
        return sorted(self._manager.all_steps())

    def delete(self, step: int) -> None:
        self.wait()
        self._manager.delete(step)

    def keep_last(self, count: int) -> None:
        for older in self.steps()[:-count]:
            self.delete(older)

    def close(self) -> None:
        with self._explained():
            self._manager.close()

    def _explained(self) -> AbstractContextManager[None]:
        return explained(
            lambda error: (
                f"Cannot save in {self._folder}: {str(error)[:500]}\nIf the disk is "
                "full, make room. The same command resumes from the last whole checkpoint."
            )
        )


def restore(
    workdir: Path, series: str, step: int, **targets: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The notes, and the trees laid out as their `targets` say, whatever devices saved them.

    A target of None asks for NumPy arrays. Every host has to make this call.
    """
    folder = absolute(workdir) / series / str(step)
    stated = None
    with _explained_damage(folder):
        if (folder / CHECKSUMS).exists():
            stated = _read(folder, {CHECKSUMS: ocp.args.JsonRestore()})[CHECKSUMS]
            if stated["format_version"] > CHECKSUMS_VERSION:
                raise UserError(f"{folder} was written by a newer vlmo-jax. Upgrade to read it.")
            check_description(workdir, stated["description"])
        items = {name: _request(folder / name, target) for name, target in targets.items()}
        trees = _read(folder, items | {NOTES: ocp.args.JsonRestore()})
    notes = trees.pop(NOTES)
    if stated:
        found = _checksums(notes, trees)
        # Each host has read its own copy of a replicated array, so one alone may find damage.
        with hosts.together(), _explained_damage(folder):
            expected = {
                path: checksum
                for path, checksum in stated["contents"].items()
                if path.split("/")[0] in (NOTES, *targets)
            }
            for path in expected | found:
                if expected.get(path) != found.get(path):
                    raise ValueError(f"the checksum of {path} is wrong.")
    return notes, trees


def _request(item: Path, target: Any) -> Any:
    if target is not None:
        return ocp.args.StandardRestore(target)
    stored = ocp.StandardCheckpointHandler().metadata(epath.Path(item)).tree
    return ocp.args.StandardRestore(jax.tree.map(lambda a: np.empty(a.shape, a.dtype), stored))


def _read(folder: Path, items: dict[str, Any]) -> dict[str, Any]:
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
        return dict(reader.restore(folder, args=ocp.args.Composite(**items)))


def _checksums(notes: dict[str, Any], trees: dict[str, Any]) -> dict[str, str]:
    """Of the values and not of Orbax's files, so they are committed with the checkpoint itself."""
    return {NOTES: text_checksum(json.dumps(notes, sort_keys=True)), **tree_checksums(trees)}


def _explained_damage(folder: Path) -> AbstractContextManager[None]:
    return explained(
        lambda error: (
            f"Cannot read {folder}: {str(error)[:300]}\nIf it is damaged, copy it "
            "again, or rename it to fall back on the checkpoint before it."
        )
    )


def read_run(workdir: Path, best: bool = False) -> Bundle:
    series = BEST if best else LATEST
    step = saved_step(workdir, series)
    if step is None:
        cause = "A best one needs a val split and eval_every." if best else "Let it train longer."
        raise UserError(f"{workdir} has no {'best ' if best else ''}checkpoint yet. {cause}")
    config, tokenizer = read_description(workdir, trace=False)
    notes, trees = restore(workdir, series, step, params=None)
    weights = flatten_dict(trees["params"], sep="/")
    if not (workdir / series / str(step) / CHECKSUMS).exists():
        check_weights(config, weights, workdir)
    provenance = run_provenance(workdir, step, notes.get("scores", {}) if best else {})
    return Bundle(config, weights, tokenizer, step=step, provenance=provenance)
