"""A self-contained folder: safetensors, config, tokenizer and model card."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from vlmo_jax.checkpoints.bundle import (
    CONFIG,
    Bundle,
    Weights,
    check_description,
    check_weights,
    description_checksums,
    read_description,
    write_description,
)
from vlmo_jax.checkpoints.card import own_card
from vlmo_jax.checkpoints.provenance import imported_from, read_provenance
from vlmo_jax.errors import UserError
from vlmo_jax.storage.full_disk import explain_full_disk

WEIGHTS, CARD = "model.safetensors", "README.md"
SCRATCH = ".export-"
# Keys of the weights' metadata. The first exports have only CHECKSUM.
CHECKSUM, DESCRIPTION_CHECKSUMS, STEP = "vlmo_jax_crc32", "vlmo_jax_files_crc32", "vlmo_jax_step"
PROVENANCE = "vlmo_jax_provenance"


def check_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        left = next(out.glob(f"{SCRATCH}*"), None)  # hidden, so the folder may look empty
        cause = f" An export that was stopped, or is still running, left {left}." if left else ""
        raise UserError(f"{out} exists and is not an empty folder.{cause} Choose another folder.")


def write_export(bundle: Bundle, out: Path) -> None:
    check_whole(bundle)
    with new_folder(out) as folder:
        write_files(bundle, folder)


def check_whole(bundle: Bundle) -> None:
    if bundle.config.text and not bundle.tokenizer:
        raise UserError("The model has no tokenizer. Put its tokenizer.json beside the weights.")
    check_weights(bundle.config, bundle.weights, "The model")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A folder to fill. What it holds appears at `out` only once it is whole."""
    check_free(out)
    out = out.resolve()  # a link's target may be on another disk
    with explain_full_disk(out, "Nothing was exported, and the checkpoint is unchanged."):
        out.parent.mkdir(parents=True, exist_ok=True)
        # A folder that exists is kept: it may be a mounted volume, or the working directory.
        kept = out.is_dir()
        with tempfile.TemporaryDirectory(None, SCRATCH, out if kept else out.parent) as scratch:
            folder = Path(scratch) / "export"
            folder.mkdir()
            yield folder
            if kept:
                _move_files(folder, out)
            else:
                folder.rename(out)  # which fails if files have appeared there meanwhile


def _move_files(folder: Path, out: Path) -> None:
    """The config goes last, since no loader takes a folder without one for a model."""
    if any(each != folder.parent for each in out.iterdir()):
        raise UserError(f"Files have appeared in {out} meanwhile. Choose another folder.")
    for each in sorted(folder.iterdir(), key=lambda each: each.name == CONFIG):
        each.rename(out / each.name)


def write_files(bundle: Bundle, folder: Path) -> None:
    write_description(folder, bundle.config, bundle.tokenizer)
    (folder / CARD).write_text(own_card(bundle), encoding="utf-8")
    # safetensors writes an array's buffer as it lies, so a transposed view has to be copied.
    weights = {path: np.asarray(w, order="C") for path, w in bundle.weights.items()}
    metadata = {
        CHECKSUM: _checksum(weights),
        DESCRIPTION_CHECKSUMS: json.dumps(description_checksums(folder)),
        STEP: json.dumps(bundle.step),
        PROVENANCE: bundle.provenance.to_json(),
    }
    safetensors.numpy.save_file(weights, folder / WEIGHTS, metadata)
    shutil.copymode(folder / CARD, folder / WEIGHTS)  # safetensors' is owner-only


def read_export(folder: Path) -> Bundle:
    config, tokenizer = read_description(folder, trace=False)
    try:
        with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
            weights = {path: file.get_tensor(path) for path in file.offset_keys()}
            metadata = file.metadata() or {}
        described = dict(json.loads(metadata.get(DESCRIPTION_CHECKSUMS, "{}")))
        step = json.loads(metadata.get(STEP, "null"))
    except (OSError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {folder / WEIGHTS}: {error}. Copy it again.") from error
    if CHECKSUM in metadata and metadata[CHECKSUM] != _checksum(weights):
        raise UserError(f"{folder / WEIGHTS} is damaged: its checksum is wrong. Copy it again.")
    if described:  # then the weights were checked against this very description when written
        check_description(folder, described)
    else:
        check_weights(config, weights, folder)
    provenance = read_provenance(metadata.get(PROVENANCE, "")) or imported_from(folder)
    return Bundle(config, weights, tokenizer, step=step, provenance=provenance)


def _checksum(weights: Weights) -> str:
    """A download that stopped can leave a file of the right length that ends in zeros."""
    checksum = 0
    for path in sorted(weights):
        checksum = zlib.crc32(weights[path].data, checksum)
    return f"{checksum:08x}"
