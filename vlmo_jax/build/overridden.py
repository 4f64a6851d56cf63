"""Names the config keys that have no effect, because the checkpoint decides what they would."""

from vlmo_jax.build.settings import ModelOptions, Settings
from vlmo_jax.models.config import ModelConfig


def overridden_keys(settings: Settings, source: ModelConfig, model: ModelConfig) -> list[str]:
    """`source` is the checkpoint's model, and `model` the run's. Other conflicts are errors."""
    options, ignored = settings.model, {}

    def differs(key: str, theirs: object) -> None:
        if getattr(options, key) not in (None, theirs):
            ignored[f"model.{key}={getattr(options, key)}"] = f"has {theirs}"

    def is_set(key: str, reason: str) -> None:
        if getattr(options, key) != getattr(ModelOptions, key):
            ignored[f"model.{key}={getattr(options, key)}"] = reason

    if source.vision:
        differs("relative_bias", source.vision.relative_bias)
        differs("layer_scale", source.vision.stack.layer_scale)
    if source.text:
        if settings.tokenizer != Settings.tokenizer:
            ignored[f"tokenizer={settings.tokenizer}"] = "has its own tokenizer"
        is_set("learned_vocab_size", "has its own tokenizer")
    if source.text and not source.is_mome:
        is_set("experts", "is two towers")
        differs("vl_layers", 0)
    if source.is_mome and not source.vision_side.stack.experts:
        differs("experts", False)
    if "itc" in source.heads and "itc" in model.heads:
        differs("embedding_width", source.embedding_width)
        if not model.text_side.projection_relu:
            is_set("projections", "has its own projections")
    if source.answers and "vqa" in model.heads and not settings.answers:
        is_set("min_answer_count", "has its own answers")
    return [f"{key} has no effect: the checkpoint {reason}." for key, reason in ignored.items()]
