"""Everything that may be given as a checkpoint, to a Bundle."""

import os

from vlmo_jax.checkpoints.bundle import CONFIG, VERSION_KEY, Bundle
from vlmo_jax.checkpoints.exports import read_export
from vlmo_jax.checkpoints.layout import EXPERIMENT, LATEST
from vlmo_jax.errors import UserError
from vlmo_jax.pretrained import families
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.storage.hub import local_or_hub
from vlmo_jax.storage.paths import is_remote

BEST = ":best"
DESCRIPTIONS = (
    "config.json",
    "*_config.json",
    "tokenizer.json",
    "vocab.txt",
    "1_Pooling/config.json",
)


def read_checkpoint(checkpoint: str | os.PathLike, answers: str = "") -> Bundle:
    """A workdir, DIR:best, an export, a released file, or a Hugging Face id or folder."""
    name = os.fspath(checkpoint)
    best, name = name.endswith(BEST), name.removesuffix(BEST)
    path = local_or_hub(name, *DESCRIPTIONS)
    if (path / EXPERIMENT).exists():
        from vlmo_jax.checkpoints.runs import read_run  # only a workdir needs Orbax

        return read_run(path, best)
    if best:
        raise UserError(f"{name} is not a workdir, so it has no best step. Leave out {BEST}.")
    if is_remote(path):
        raise UserError(f"{name} is not a workdir. Copy other checkpoints out of the bucket first.")
    if path.is_file():
        return families.import_file(path, answers)
    if not (path / CONFIG).exists():
        raise UserError(
            f"{name} has no {CONFIG}. Give a workdir, an export, a transformers folder or a file."
        )

    settings = Settings(path)
    ours = VERSION_KEY in settings.model
    if not ours:
        families.check_family(settings)  # before gigabytes are downloaded
    path = local_or_hub(name, *DESCRIPTIONS, families.SAFETENSORS)
    if not any(path.glob(families.SAFETENSORS)):
        if ours and (path / LATEST).exists():
            raise UserError(f"{name} is a workdir that has lost its {EXPERIMENT}. Copy it again.")
        path = local_or_hub(name, *DESCRIPTIONS, families.PICKLES)
    return read_export(path) if ours else families.import_folder(path)
