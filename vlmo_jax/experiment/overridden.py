"""The config keys whose place a checkpoint takes. A user's is refused, and a preset's yields."""

import json
from operator import attrgetter

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.tokenizer import Tokenizer, fetch_tokenizer


def check_overridden(settings: Settings, source: Bundle, model: ModelConfig) -> list[str]:
    """`source` is the checkpoint, and `model` the run's. Gives the preset's values that yield."""
    yielding, refused = [], []
    for key, reason in _overridden(settings, source, model).items():
        setting = f"{key}={attrgetter(key)(settings)}"
        if settings.is_presets(key):
            yielding.append(setting)
        else:
            refused.append(f"{setting} cannot apply, since the checkpoint {reason}. Leave it out.")
    if refused:
        raise UserError("\n".join(refused))
    return yielding


def _overridden(settings: Settings, bundle: Bundle, model: ModelConfig) -> dict[str, str]:
    """Each key with what the checkpoint has in its place."""
    source, found = bundle.config, {}

    def differs(key: str, theirs: object) -> None:
        if attrgetter(key)(settings) not in (None, theirs):
            found[key] = f"has {theirs}"

    def is_set(key: str, reason: str) -> None:
        if attrgetter(key)(settings) != attrgetter(key)(Settings()):
            found[key] = reason

    if source.vision:
        differs("model.relative_bias", source.vision.relative_bias)
        differs("model.layer_scale", source.vision.stack.layer_scale)
    if source.text and not _asks_for_its_tokenizer(settings, bundle):
        is_set("tokenizer", "has its own tokenizer")
        is_set("model.learned_vocab_size", "has its own tokenizer")
    if source.text and not source.is_mome:
        is_set("model.experts", "is two towers")
        differs("model.vl_layers", 0)
    if source.dual_encoder and model.dual_encoder:
        differs("model.embedding_width", source.embedding_width)
        if not model.text_side.projection_relu:
            is_set("model.projections", "has its own projections")
    if source.answers and "vqa" in model.heads and not (settings.answers or model.fusion):
        is_set("model.min_answer_count", "has its own answers")
    return found


def _asks_for_its_tokenizer(settings: Settings, source: Bundle) -> bool:
    """As a config does that serves one stage of training after another."""
    text = source.config.text_side
    if settings.tokenizer == "learn":  # only a VLMo learns one
        return source.config.is_mome and text.vocab_size <= settings.model.learned_vocab_size
    if settings.tokenizer == Settings.tokenizer or not source.tokenizer:
        return False
    named = fetch_tokenizer(settings.tokenizer, text.length)
    return _vocabulary(named) == _vocabulary(source.tokenizer)


def _vocabulary(tokenizer: Tokenizer) -> object:
    return json.loads(tokenizer.to_json())["model"]["vocab"]
