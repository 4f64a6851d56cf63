"""Losses and draws that compare every row of a batch with every other."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from vlmo_jax.models.layers import Vectors, shard_batch

Logits = Float[Array, "batch candidates"]
Pairs = Bool[Array, "batch candidates"]

EXCLUDED = -1e30  # finite, so that gradients stay so


def similarities(queries: Vectors, candidates: Vectors, scale: Float[Array, ""]) -> Logits:
    """scale · q_i · c_j. Each device holds only the strip of its own queries."""
    products = jnp.matmul(queries, candidates.T, precision=jax.lax.Precision.HIGHEST)
    return shard_batch(scale * products)


def differ(ids: Int[Array, "batch"]) -> Pairs:
    return ids[:, None] != ids


def both(flags: Bool[Array, "batch"]) -> Pairs:
    return flags[:, None] & flags


def own_columns(logits: Logits) -> Pairs:
    """Row i matches column i. Any columns past the last row match nothing."""
    rows, columns = logits.shape
    return jnp.eye(rows, columns, dtype=bool)


def info_nce(logits: Logits, negatives: Pairs) -> Float[Array, ""]:
    """One direction, in which row i must pick column i over its negatives:

        NCE = -mean_i log( exp(logits_ii) / Σ_j exp(logits_ij) ),  j = i or a negative of i

    A row that has no negative is left out of the mean.
    """
    target = own_columns(logits)
    logits = shard_batch(jnp.where(negatives | target, logits, EXCLUDED))
    losses = -jnp.where(target, jax.nn.log_softmax(logits), 0).sum(axis=1)
    return masked_mean(losses, negatives.any(axis=1))


def contrastive_loss(logits: Logits, negatives: Pairs) -> Float[Array, ""]:
    """The mean of both directions."""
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
