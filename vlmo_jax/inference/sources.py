"""Everything that may be given as a checkpoint, to a Bundle."""

import os

from vlmo_jax.checkpoints.bundle import CONFIG, VERSION_KEY, Bundle
from vlmo_jax.checkpoints.exports import read_export
from vlmo_jax.checkpoints.layout import EXPERIMENT, LATEST
from vlmo_jax.errors import UserError
from vlmo_jax.pretrained import families, open_clip, sentence_encoder
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.storage.hub import local_or_hub
from vlmo_jax.storage.paths import is_remote

BEST = ":best"
SAFETENSORS = "model*.safetensors"
DESCRIPTIONS = (
    "config.json",
    "*_config.json",
    "tokenizer.json",
    "vocab.txt",
    *sentence_encoder.DESCRIPTIONS,
)


def read_checkpoint(
    checkpoint: str | os.PathLike, answers: str = "", image_size: int = 0
) -> Bundle:
    """A workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.

    `image_size` is the size that the caller is about to resize it to, if any.
    """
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
    if not (path / CONFIG).exists() and not (path / open_clip.CONFIG).exists():
        if (path / sentence_encoder.MODULES).exists():
            raise UserError(
                f"{name} is a sentence-transformers model that keeps its weights in a subfolder, "
                "such as 0_CLIPModel. Give that subfolder."
            )
        raise UserError(
            f"{name} has no {CONFIG}. Give a workdir, an export, a model's folder or a file. "
            f"Beside its own, {families.READABLE}"
        )

    settings = Settings(path)
    if VERSION_KEY in settings.model:
        path = local_or_hub(name, *DESCRIPTIONS, SAFETENSORS)
        if not any(path.glob(SAFETENSORS)) and (path / LATEST).exists():
            raise UserError(f"{name} is a workdir that has lost its {EXPERIMENT}. Copy it again.")
        return read_export(path)
    for weights in families.weight_patterns(settings, name):  # it refuses before gigabytes come
        path = local_or_hub(name, *DESCRIPTIONS, weights, *sentence_encoder.WEIGHTS)
        if any(path.glob(weights)):
            break
    return families.import_folder(path, image_size)
