"""Which lower layers `cache_frozen` can take from a cache."""

import re
from collections.abc import Collection

from vlmo_jax.build.optimizer import OptimizerConfig, trainable
from vlmo_jax.build.settings import Settings
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.models.cached_layers import CachedLayers
from vlmo_jax.models.config import ModelConfig

IMAGE_INPUT = r"patch_embedding/|relative_bias/|vision_type$"
TEXT_INPUT = r"word_embedding/"


def cached_layers(
    settings: Settings, model: ModelConfig, optimizer: OptimizerConfig
) -> CachedLayers:
    if not settings.cache_frozen:
        return CachedLayers()
    if "itc" not in model.heads:
        raise UserError("cache_frozen serves the dual encoder. Set loss.itc or loss.sigmoid.")
    if settings.model.drop_path or settings.model.patch_dropout:
        raise UserError(
            "With cache_frozen, frozen layers compute a picture once, so they can have no noise. "
            "Set model.drop_path and model.patch_dropout to 0."
        )
    learned = trainable(weight_shapes(model), optimizer)
    image = _frozen_layers(learned, IMAGE_INPUT, "stack", _image_limit(model))
    if model.is_mome:
        text_input = f"{TEXT_INPUT}|relative_bias/|language_type$"
        text = _frozen_layers(learned, text_input, "stack", _limit(model, model.text_stack.layers))
    else:
        text = _frozen_layers(learned, TEXT_INPUT, "text_stack", model.text_stack.layers - 1)
    if not image and not text:
        raise UserError(
            "cache_frozen finds no frozen lower layers. Set optimizer.freeze_layers or "
            "optimizer.lock."
        )
    return CachedLayers(image, text)


def _frozen_layers(learned: Collection[str], embedding: str, stack: str, limit: int) -> int:
    """How many layers, up to `limit`, have nothing in or under them that learns."""
    if any(re.match(embedding, path) for path in learned):
        return 0
    numbers = (re.match(rf"{stack}/layer_(\d+)/", path) for path in learned)
    return min([limit, *(int(number[1]) for number in numbers if number)])


def _limit(model: ModelConfig, layers: int) -> int:
    """The last layer computes only some tokens, and VLMo's second pair forks under its experts."""
    fork = model.vision_side.stack.vl_layers if "vl_itc" in model.heads else 0
    return layers - max(1, fork)


def _image_limit(model: ModelConfig) -> int:
    """A frame is cached by itself, so only under the layers that see time or scene text."""
    stack = model.vision_side.stack
    aggregating = model.scene_text.layers if model.scene_text else 0
    return min(_limit(model, stack.layers), stack.layers - max(stack.time_layers, aggregating))
