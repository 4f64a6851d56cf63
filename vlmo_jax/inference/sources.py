"""Everything that may be given as a checkpoint, to a Bundle."""

import os
from dataclasses import replace

from vlmo_jax.checkpoints.bundle import VERSION_KEY, Bundle
from vlmo_jax.checkpoints.exports import read_export
from vlmo_jax.checkpoints.layout import EXPERIMENT, LATEST
from vlmo_jax.errors import UserError
from vlmo_jax.inference.fingerprint import fingerprint
from vlmo_jax.pretrained import importing
from vlmo_jax.pretrained.fetching import DESCRIPTIONS, fetch_model
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.pretrained.tokenizer_options import without_punctuation
from vlmo_jax.storage.digests import digest
from vlmo_jax.storage.hub import Source
from vlmo_jax.storage.paths import is_remote

BEST = ":best"
SAFETENSORS = "model*.safetensors"


class HeldCheckpoint(str):
    """The name of a model in memory. It holds a digest, by which a resumed run knows its start."""

    bundle: Bundle

    @classmethod
    def of(cls, bundle: Bundle) -> "HeldCheckpoint":
        form = fingerprint(bundle.config, {}, bundle.tokenizer).encode()
        content = digest(form, *(bundle.weights[path] for path in sorted(bundle.weights)))
        name = cls(f"the loaded model {content[:12]}")
        name.bundle = bundle
        return name

    def __deepcopy__(self, memo: dict) -> "HeldCheckpoint":
        return self

    def __reduce__(self) -> tuple:
        """Printing a config goes through this, and must not spell out the weights."""
        return str, (str(self),)


def read_checkpoint(
    checkpoint: str | os.PathLike, answers: str = "", image_size: int = 0
) -> Bundle:
    """A workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.

    `image_size` is the size that the caller is about to resize it to, if any.
    """
    if isinstance(checkpoint, HeldCheckpoint):
        return checkpoint.bundle
    name = os.fspath(checkpoint)
    best, name = name.endswith(BEST), name.removesuffix(BEST)
    source = Source(name)
    path = source.fetch(*DESCRIPTIONS)
    if (path / EXPERIMENT).exists():
        from vlmo_jax.checkpoints.runs import read_run  # only a workdir needs Orbax

        bundle = read_run(path, best)
        return _as_imported(bundle) if bundle.step == 0 else bundle
    if best:
        raise UserError(f"{name} is not a workdir, so it has no best step. Leave out {BEST}.")
    if is_remote(path):
        raise UserError(f"{name} is not a workdir. Copy other checkpoints out of the bucket first.")
    if path.is_file():
        return importing.import_file(path, answers)

    version = Settings(path).model.get(VERSION_KEY)
    if version is None:
        return importing.import_folder(fetch_model(source), image_size)
    path = source.fetch(*DESCRIPTIONS, SAFETENSORS)
    if not any(path.glob(SAFETENSORS)) and (path / LATEST).exists():
        raise UserError(f"{name} is a workdir that has lost its {EXPERIMENT}. Copy it again.")
    bundle = read_export(path)
    untrained = not bundle.step and version > 1  # format 1 may not state its step
    return _as_imported(bundle) if untrained else bundle


def _as_imported(bundle: Bundle) -> Bundle:
    """A stored SigLIP that took no step reads as SigLIP does. Any other reads as it was trained."""
    return replace(bundle, tokenizer=bundle.tokenizer and without_punctuation(bundle.tokenizer))
