"""Keeps a sigmoid head's probabilities meaningful while other losses train the model.

A softmax loss does not see a shift of all logits, so under it the similarities drift away from the
bias. At a fine-tuning's learning rate, a gradient could not move the bias fast enough to follow.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import Embedded, Objective, Scalar
from vlmo_jax.objectives.contrastive import own_columns, similarities
from vlmo_jax.pipeline.batch import Batch

RATE = 0.25  # the share of a batch's error that is corrected, so that the batches' noise evens out


@dataclass(frozen=True)
class BiasError(Objective):
    """A measurement, with no weight and no gradient: how far the bias b is too high.

    With p_ij = sigmoid(v_i · t_j / τ + b), the sigmoid loss is least in b where the probability
    given to wrong pairs equals that withheld from right ones. The error is

        ½ log( Σ_{i≠j} p_ij / Σ_i (1 - p_ii) )

    which is 0 there, and never more than the distance to it.
    """

    name = "bias_error"

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        if "image" not in embedded or "query_frames" in batch:  # texts alone, or pictures alone
            return jnp.zeros(())
        logits = similarities(embedded["image"], embedded["text"], model.inverse_temperature())
        logits = jax.lax.stop_gradient(logits + model.logit_bias())
        wrong, right = batch.negative_pairs(), own_columns(logits)
        given = jax.nn.logsumexp(jax.nn.log_sigmoid(logits), where=wrong)
        withheld = jax.nn.logsumexp(jax.nn.log_sigmoid(-logits), where=right)
        return jnp.where(wrong.any(), (given - withheld) / 2, 0)


@jax.jit
def corrected(bias: Scalar, error: Scalar) -> Scalar:
    return bias - RATE * error
