"""The first weights of the heads that objectives bring."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import Weights
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.seeds import Stream, seed_key
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.objectives import phases
from vlmo_jax.objectives.base import Objective, heads_of
from vlmo_jax.pipeline.batch import Batch


def first_weights(
    config: ModelConfig,
    objectives: Sequence[Objective],
    examples: Iterable[Batch],
    settings: Settings,
) -> Weights:
    """Flax learns a head's shapes from its input, so the objectives are traced on `examples`."""
    model = Model(config, extra_heads=heads_of(objectives, config))
    names = set(model.extra_heads.modules)
    if not names:
        return {}
    key = seed_key(settings.seed, Stream.EXTRA_HEADS)

    def use_heads(model: Model, batch: Batch) -> None:
        fed = [each for each in objectives if each.name not in batch.skipped]
        keys = phases.row_keys(key, batch.size)
        embedded = phases.embed(model, fed, batch, keys)
        _, batch = phases.contrast(model, fed, embedded, batch, keys)
        phases.row_losses(model, fed, batch, keys)

    @jax.jit  # which drops the rest of the model, since no head's start depends on it
    def init(example: Batch) -> Params:
        batch = jax.tree.map(lambda row: jnp.repeat(row, settings.batch_size, axis=0), example)
        variables = model.init(key, batch, method=use_heads)
        if stateful := variables.keys() - {"params"}:
            raise UserError(f"A head keeps {stateful.pop()!r}, but only parameters are trained.")
        return {name: tree for name, tree in variables["params"].items() if name in names}

    params: Params = {}
    for example in examples:
        params = init(example) | params
    if idle := names - params.keys():
        raise UserError(f"The head {idle.pop()!r} has no parameters, or no objective calls it.")
    return {path: np.asarray(weight) for path, weight in flatten_dict(params, sep="/").items()}
