"""Finds the files of another library's model, and downloads only those that will be read."""

from collections.abc import Sequence
from pathlib import Path

from vlmo_jax.checkpoints.bundle import CONFIG
from vlmo_jax.errors import UserError
from vlmo_jax.pretrained import adapters, importing, sentence_encoder, tokenizer_options
from vlmo_jax.pretrained.families import open_clip
from vlmo_jax.pretrained.files import TRANSFORMERS_WEIGHTS
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.storage.hub import Source

# The small files that say what a model is.
DESCRIPTIONS = CONFIG, "*_config.json", tokenizer_options.WHOLE, *sentence_encoder.DESCRIPTIONS


def fetch_model(source: Source) -> Settings:
    """Its folders then hold the weights too. What we cannot load is refused before those come."""
    root = source.fetch(*DESCRIPTIONS)
    subfolder = sentence_encoder.transformer_subfolder(root)

    def fetch(*patterns: str) -> bool:
        source.fetch(*(str(Path(subfolder, pattern)) for pattern in patterns))
        return any(file for pattern in patterns for file in (root / subfolder).glob(pattern))

    def fetch_first(patterns: Sequence[str]) -> bool:
        """Stops at the first pattern that matches, since a repository may hold several formats."""
        return any(fetch(pattern) for pattern in patterns)

    if not fetch(tokenizer_options.WHOLE):
        fetch(*tokenizer_options.VOCABULARY_FILES)
    source.fetch(*sentence_encoder.WEIGHTS)
    settings = Settings(root / subfolder, root)

    if adapters.read_config(settings.folder):
        fetch_first(adapters.WEIGHTS)
        if not (settings.model and fetch_first(TRANSFORMERS_WEIGHTS)):
            return Settings(*settings.folders, *_fetch_base(settings.folder).folders)
    if not any((settings.folder / name).exists() for name in (CONFIG, open_clip.CONFIG)):
        raise UserError(
            f"{source.name} has no {CONFIG}. Give a workdir, an export, a model's folder or a "
            f"file. Beside its own, {importing.READABLE}"
        )
    fetch_first(importing.weight_patterns(settings, source.name))
    return settings


def _fetch_base(adapter: Path) -> Settings:
    name = adapters.base_name(adapter)
    try:
        source = Source(name)
        if adapters.read_config(source.fetch(*DESCRIPTIONS)):
            raise UserError("It holds an adapter itself.")
        return fetch_model(source)
    except UserError as error:
        raise UserError(
            f"{adapter} is an adapter for {name}, which cannot be read. Put that model beside the "
            f"adapter, or mend base_model_name_or_path in {adapters.CONFIG}. {error}"
        ) from error
