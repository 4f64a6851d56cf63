"""How well words fit a picture or a patch, on a scale that is the same for every query."""

import math

import numpy as np
from jaxtyping import Float

from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.store.nearest import Query

# The score below which a hit is weak, by the fingerprint of each model for which it was measured.
# `benchmarks/search_quality.py --choose` tries others.
WEAK_BELOW = {"97ff1cf9d88aab545e02f5a730198238": 0.05}  # google/siglip-base-patch16-224
DARK_AT, BRIGHT_AT = 4.0, 12.0  # the two ends of a map's colours, in logits over nonsense


def weak_below(embedder: Embedder) -> float:
    """No score is below it if nobody has measured the model."""
    return WEAK_BELOW.get(embedder.fingerprint, -math.inf)


def heat(
    embedder: Embedder, patches: Float[np.ndarray, "*grid width"], word: Query
) -> Float[np.ndarray, "*grid"]:
    """From 0 where the word fits little better than nonsense, to 1 where it clearly does."""
    strength = patches @ (word - embedder.nonsense) / embedder.temperature
    return np.clip((strength - DARK_AT) / (BRIGHT_AT - DARK_AT), 0, 1).astype(np.float32)
