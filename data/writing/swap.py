"""Puts a finished dataset in its place, and keeps every file there that we did not write."""

import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vlmo_jax.data.writing.holdout import CUT
from vlmo_jax.data.writing.recipe import RECIPE
from vlmo_jax.data.writing.writer import REPORT, Draft
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import MANIFEST, counts_file, data_root, dataset_folder
from vlmo_jax.storage import paths
from vlmo_jax.storage.full_disk import explain_full_disk

METADATA = (MANIFEST, REPORT, CUT, RECIPE, "dataset_info.json", "features.json")
SHARD = re.compile(r"\w+-(?P<split>\w+)\.array_record-\d+-of-\d+")


@contextmanager
def writing(name: str, data_dir: str, check: Callable[[], None]) -> Iterator[Draft]:
    """The dataset takes its place, and any older one's, only if the block ends well.

    `check` raises if what is in that place by then must not be replaced.
    """
    target = dataset_folder(name, data_dir)
    if paths.is_remote(target) and target.exists():
        raise UserError(
            f"A bucket cannot swap {target} for a new one in one step. Use a new name, or work on "
            "a disk and upload the result."
        )
    same_disk = target.parent if target.exists() else data_root(data_dir)
    scratch = same_disk / f".{name}-{uuid.uuid4().hex}"
    draft, old = Draft(name, paths.absolute(scratch)), scratch / "old"
    outcome = "The earlier dataset is unchanged." if target.exists() else "Nothing was left there."
    try:
        with explain_full_disk(target, outcome):
            draft.folder.mkdir(parents=True)
            yield draft
            target.parent.mkdir(parents=True, exist_ok=True)
            with _locked(target.parent):
                check()
                if target.exists():
                    _carry_users_files(target, draft.folder)
                    target.rename(old)
                paths.move(draft.folder, target, last=MANIFEST)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        paths.remove(scratch)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps another command's swap from coming between our check and ours."""
    if paths.is_remote(folder):
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _carry_users_files(old: Path, new: Path) -> None:
    """They are linked and not moved, so that the old folder is whole until it is replaced."""
    ours = _our_files(old)
    for path in (path for path in old.iterdir() if path.name not in ours):
        if (new / path.name).exists():
            raise UserError(f"{path} is not ours, and the new dataset needs its name. Move it.")
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / path.name, symlinks=True, copy_function=_link)
        else:
            _link(path, new / path.name)


def _our_files(folder: Path) -> set[str]:
    """By the names of the shards and by the manifest, since either may be damaged."""
    shards = [shard for path in folder.iterdir() if (shard := SHARD.fullmatch(path.name))]
    splits = {shard["split"] for shard in shards}
    with suppress(OSError, ValueError, KeyError, TypeError):
        splits = set(json.loads((folder / MANIFEST).read_bytes())["splits"])
    return {
        *METADATA,
        *(shard.string for shard in shards if shard["split"] in splits),
        *(counts_file(folder, split).name for split in splits),
    }


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # this file system has no hard links
        shutil.copy2(source, target, follow_symlinks=False)
