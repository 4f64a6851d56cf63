"""Cuts off the padding that no text of a batch reaches. No result changes."""

import jax
import numpy as np
from jaxtyping import Array, Int

from vlmo_jax.models.config import TextConfig
from vlmo_jax.pipeline.batch import Batch

SHORTEST = 16
LENGTHS_OF = {
    "tokens": "lengths",
    "masked_tokens": "lengths",
    "cached_text": "lengths",
    "hard_tokens": "hard_lengths",
    "cached_hard": "hard_lengths",
    "tag_tokens": "tag_lengths",
    "tag_words": "tag_lengths",
    "cached_tags": "tag_lengths",
}


def needed_length(lengths: Int[np.ndarray | Array, "batch"], text: TextConfig) -> int:
    """A power of two, since each length is compiled. Many hosts could not agree on one."""
    if not text.mask_padding or jax.process_count() > 1:
        return text.length
    return min(max(SHORTEST, 1 << (int(lengths.max()) - 1).bit_length()), text.length)


def trimmed(batch: Batch, text: TextConfig | None) -> Batch:
    return batch | {
        name: batch[name][:, : needed_length(batch[lengths], text)]
        for name, lengths in LENGTHS_OF.items()
        if text and name in batch
    }
