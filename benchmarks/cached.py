"""Scores a checkpoint from the cache of frozen layers, which the benchmarks and runs share."""

import jax
from flax.traverse_util import flatten_dict

from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.model import CachedLayers
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache

SIGLIP = "google/siglip-base-patch16-224"
FROZEN = CachedLayers(vision=12, text=11)  # as in the `laptop` presets


def with_cache(runner: Runner, layers: CachedLayers = FROZEN) -> Runner:
    """It gives the same vectors. Models that agree in those lower layers share their work."""
    model = runner.model.clone(cached_layers=layers)
    cache = FrozenCache(model, flatten_dict(jax.device_get(runner.params), sep="/"))
    return CachedRunner(cache, model, runner.params, runner.tokenizer)


def cached_runner(checkpoint: str) -> Runner:
    """Under fusion layers, the towers' work is that which training has cached."""
    runner, _ = open_runner(checkpoint)
    config = runner.config
    if not config.fusion:
        return runner
    return with_cache(
        runner, CachedLayers(config.vision_side.stack.layers, config.text_stack.layers)
    )
