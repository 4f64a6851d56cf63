"""Finds a run whose model has vectors that none of its losses reads."""

from functools import partial

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.interpreters.partial_eval import dce_jaxpr

from vlmo_jax.experiment.examples import example_batches
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import tower_paths
from vlmo_jax.objectives.base import Scalar
from vlmo_jax.objectives.phases import weighted_loss
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.training.run import Run


def vectors_are_idle(run: Run) -> bool:
    """Whether objectives of the user's own ask for the dual encoder, and leave its vectors unread.

    The loss is traced, to see if it depends on the pooling or the projection of either tower.
    """
    config, own = run.model.config, [each for _, each in run.config.objectives]
    asking = [each for each in run.loss.objectives if each.uses_dual_encoder]
    if not asking or not all(any(each is mine for mine in own) for each in asking):
        return False
    params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), run.layout.params)
    tops = tuple(
        x for each in tower_paths(config).values() for x in (each.pooling, each.projection)
    )
    paths = jax.tree.leaves(unflatten_dict({x: x for x in flatten_dict(params, sep="/")}, sep="/"))

    def loss(row: Batch, params: Params) -> Scalar:
        batch = jax.tree.map(lambda each: jnp.repeat(each, run.config.batch_size, axis=0), row)
        return weighted_loss(params, run.model, run.loss.weighted, batch, jax.random.key(0))[0]

    splits = [each["train"] for each in run.datasets]
    for row in example_batches(run.config, splits, config, run.tokenizer):
        _, used = dce_jaxpr(jax.make_jaxpr(partial(loss, row))(params).jaxpr, [True])
        if any(
            is_used and path.startswith(tops) for path, is_used in zip(paths, used, strict=True)
        ):
            return False
    return any(path.startswith(tops) for path in paths)
