"""What the masked objectives hide: whole words, and blocks of patches."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from vlmo_jax.models.config import BLANK

if TYPE_CHECKING:
    from vlmo_jax.pipeline.tokenizer import Encoded

WORD_SHARE = 0.15
PATCH_SHARE = 75 / 196
SMALLEST_BLOCK = 16 / 196


def mask_words(
    text: Encoded, mask_id: int, vocab_size: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The masked text, with the chosen positions and their true ids in a fixed number of slots.

    As in the release, the budget is a share of the padded length and padding competes for it,
    so the share of real tokens that are masked is the same in short and long texts.
    """
    padded = len(text.tokens)
    budget = max(1, round(WORD_SHARE * padded))
    pieces = groupby(range(text.length), key=text.words.__getitem__)
    groups = [list(positions) for word, positions in pieces if word is not None]
    groups += [[position] for position in range(text.length, padded)]
    chosen: list[int] = []
    for index in rng.permutation(len(groups)):
        if len(chosen) + len(groups[index]) <= budget:
            chosen += groups[index]

    tokens = text.tokens.copy()
    positions, labels = np.zeros(budget, np.int32), np.full(budget, BLANK, np.int32)
    for slot, position in enumerate(p for p in chosen if p < text.length):
        positions[slot], labels[slot] = position, tokens[position]
        draw = rng.random()
        if draw < 0.9:
            tokens[position] = mask_id if draw < 0.8 else rng.integers(vocab_size)
    return {"masked_tokens": tokens, "masked_positions": positions, "masked_labels": labels}


def mask_patches(grid: int, rng: np.random.Generator) -> Bool[np.ndarray, "patches"]:
    """BEiT's blockwise masking, its counts scaled from a 14 x 14 grid. It may fall short."""
    mask = np.zeros((grid, grid), bool)
    target, smallest = round(PATCH_SHARE * grid**2), max(1, SMALLEST_BLOCK * grid**2)
    failures = 0
    while (budget := target - mask.sum()) > 0 and failures < 10:
        area = rng.uniform(min(smallest, budget), max(smallest, budget))
        aspect = 0.3 ** rng.uniform(-1, 1)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        failures += 1
        if max(height, width) < grid:
            top, left = rng.integers(grid - height + 1), rng.integers(grid - width + 1)
            block = mask[top : top + height, left : left + width]
            if 0 < (~block).sum() <= budget:
                block[:], failures = True, 0
    return mask.ravel()
