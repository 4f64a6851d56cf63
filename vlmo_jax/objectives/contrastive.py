"""Losses and draws that compare every row of a batch with every other."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from vlmo_jax.models.layers import shard_batch

Logits = Float[Array, "batch batch"]
Pairs = Bool[Array, "batch batch"]

EXCLUDED = -1e30  # finite, so that gradients stay so


def distinct_rows(*ids: Int[Array, "batch"]) -> Pairs:
    """Pairs of rows that share none of `ids`, and so may be each other's negatives."""
    return jnp.stack([column[:, None] != column for column in ids]).all(axis=0)


def info_nce(logits: Logits, negatives: Pairs) -> Float[Array, ""]:
    """One direction: row i must pick column i over its negatives."""
    target = jnp.eye(len(logits), dtype=bool)
    logits = shard_batch(jnp.where(negatives | target, logits, EXCLUDED))
    log_probabilities = jax.nn.log_softmax(logits)
    return masked_mean(-jnp.where(target, log_probabilities, 0).sum(axis=1), negatives.any(axis=1))


def contrastive_loss(logits: Logits, negatives: Pairs) -> Float[Array, ""]:
    return (info_nce(logits, negatives) + info_nce(logits.T, negatives.T)) / 2


def draw_negatives(
    keys: Key[Array, "batch"], logits: Logits, allowed: Pairs
) -> Int[Array, "batch"]:
    """One allowed column per row, from the softmax of its logits. No gradient flows."""
    logits = shard_batch(jnp.where(allowed, jax.lax.stop_gradient(logits), EXCLUDED))
    return jax.vmap(jax.random.categorical)(keys, logits)


def masked_mean(values: Float[Array, "*shape"], valid: Bool[Array, "*shape"]) -> Float[Array, ""]:
    """Zero where nothing is valid."""
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)
