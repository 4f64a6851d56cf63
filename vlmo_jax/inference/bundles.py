"""A model on the devices, back in the form in which it is stored."""

import jax
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.inference.runner import Runner


def bundle_of(run: Runner) -> Bundle:
    weights = flatten_dict(jax.device_get(run.params), sep="/")
    return Bundle(run.config, weights, run.tokenizer, step=run.step, provenance=run.provenance)
