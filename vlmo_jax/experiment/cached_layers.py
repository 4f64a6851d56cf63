"""Which lower layers `cache_frozen` can take from a cache."""

import re
from collections.abc import Collection
from typing import Literal

from vlmo_jax.checkpoints.bundle import Weights, weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import OptimizerConfig, trainable
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.cached_layers import CachedLayers
from vlmo_jax.models.config import ModelConfig

Side = Literal["image", "text"]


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
    image, text = _frozen_layers(model, "image", learned), _frozen_layers(model, "text", learned)
    if not image and not text:
        raise UserError(
            "cache_frozen finds no frozen lower layers. Set optimizer.freeze_layers or "
            "optimizer.lock."
        )
    return CachedLayers(image, text)


def weights_under(model: ModelConfig, side: Side, layers: int, weights: Weights) -> Weights:
    """Those that a side's embedding and its lower `layers` read."""
    pattern = _lower_part(model, side, layers)
    return {path: weight for path, weight in weights.items() if layers and pattern.match(path)}


def _lower_part(model: ModelConfig, side: Side, layers: int) -> re.Pattern[str]:
    if side == "image":
        embedding, stack = "patch_embedding/|relative_bias/|vision_type$", "stack"
    elif model.is_mome:
        embedding, stack = "word_embedding/|relative_bias/|language_type$", "stack"
    else:
        embedding, stack = "word_embedding/", "text_stack"
    numbers = "|".join(map(str, range(layers)))
    return re.compile(f"{embedding}|{stack}/layer_({numbers})/")


def _frozen_layers(model: ModelConfig, side: Side, learned: Collection[str]) -> int:
    """The most layers that can be cached, with nothing in or under them that learns."""
    for layers in range(_limit(model, side), 0, -1):
        if not any(map(_lower_part(model, side, layers).match, learned)):
            return layers
    return 0


def _limit(model: ModelConfig, side: Side) -> int:
    """The layers under all that forks a pass, or shows a frame other frames or scene text."""
    stack = model.vision_side.stack
    forking = stack.vl_layers if "vl_itc" in model.heads else 0  # VLMo's second pair of vectors
    if side == "text":
        return model.text_stack.layers - forking
    aggregating = model.scene_text.layers if model.scene_text else 0
    return stack.layers - max(forking, stack.time_layers, aggregating)
