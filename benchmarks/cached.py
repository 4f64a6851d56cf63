"""Scores a checkpoint from the cache of frozen layers that its training run has filled."""

import jax
from flax.traverse_util import flatten_dict

from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.cached_layers import CachedLayers
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache


def with_cache(runner: Runner, layers: CachedLayers) -> Runner:
    """It gives the same vectors. Models that agree in those lower layers share their work."""
    model = runner.model.clone(cached_layers=layers)
    cache = FrozenCache(model, flatten_dict(jax.device_get(runner.params), sep="/"))
    return CachedRunner(cache, model, runner.params, runner.tokenizer)
