"""Finds a run whose model has vectors that none of its losses reads."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.interpreters.partial_eval import dce_jaxpr

from vlmo_jax.experiment.examples import example_batches
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model, param_shapes, tower_paths
from vlmo_jax.objectives.base import Scalar
from vlmo_jax.objectives.heads import heads_of
from vlmo_jax.objectives.phases import weighted_loss
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.tokenizer import Tokenizer


def vectors_are_idle(
    settings: Settings, splits: Sequence[Split], config: ModelConfig, tokenizer: Tokenizer | None
) -> bool:
    """Whether objectives of the user's own ask for the dual encoder, and leave its vectors unread.

    The loss is traced, to see if it depends on the pooling or the projection of either tower.
    """
    terms, own = loss_config(settings), [each for _, each in settings.objectives]
    asking = [each for each in terms.objectives if each.uses_dual_encoder]
    if not asking or not all(any(each is mine for mine in own) for each in asking):
        return False
    model, params = Model(config, heads=heads_of(config, terms.objectives)), param_shapes(config)
    tops = tuple(
        x for each in tower_paths(config).values() for x in (each.pooling, each.projection)
    )
    paths = jax.tree.leaves(unflatten_dict({x: x for x in flatten_dict(params, sep="/")}, sep="/"))

    def loss(row: Batch, params: Params) -> Scalar:
        batch = jax.tree.map(lambda each: jnp.repeat(each, settings.batch_size, axis=0), row)
        return weighted_loss(params, model, terms.weighted, batch, jax.random.key(0))[0]

    for row in example_batches(settings, splits, config, tokenizer):
        _, used = dce_jaxpr(jax.make_jaxpr(partial(loss, row))(params).jaxpr, [True])
        if any(
            is_used and path.startswith(tops) for path, is_used in zip(paths, used, strict=True)
        ):
            return False
    return any(path.startswith(tops) for path in paths)
