"""How well words fit a picture or a patch, on a scale that is the same for every query.

A cosine alone does not tell, since each model, and each picture, has its own level for text that
means nothing. So strength is measured from that level, in the model's own logits:

    strength = (cos(picture, words) - mean cos(picture, nonsense)) / temperature

The thresholds were chosen with SigLIP on Flickr8k's training photos.
benchmarks/search_quality.py measures them on its test photos.
"""

import numpy as np
from jaxtyping import Float

from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.querying.finder import Match
from vlmo_jax.search.store.nearest import Query

WEAK_BELOW = 5.5
DARK_AT, BRIGHT_AT = 4.0, 12.0  # the two ends of a map's colours


def is_weak(embedder: Embedder, match: Match) -> bool:
    """A hit in which OCR read one of the words is never weak."""
    strength = (match.cosine - match.vector @ embedder.nonsense) / embedder.temperature
    return bool(strength < WEAK_BELOW) and not match.words


def heat(
    embedder: Embedder, patches: Float[np.ndarray, "*grid width"], word: Query
) -> Float[np.ndarray, "*grid"]:
    """From 0 where the word fits little better than nonsense, to 1 where it clearly does."""
    strength = patches @ (word - embedder.nonsense) / embedder.temperature
    return np.clip((strength - DARK_AT) / (BRIGHT_AT - DARK_AT), 0, 1).astype(np.float32)
