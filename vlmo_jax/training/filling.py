"""Fills the frozen cache before the first step, so that filling has a progress of its own."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from vlmo_jax.data.messages import progress
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.feature import pictures_read
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.training.frozen_cache import FrozenCache

AT_ONCE = 32

T = TypeVar("T")


def fill_pictures(cache: FrozenCache, samples: Samples, context: Context) -> None:
    def fill(array: str, indices: Sequence[int], unit: str) -> None:
        def frames(index: int) -> np.ndarray:
            return one_row(samples, context, index, np.random.default_rng(0))[array]

        rows = read_ahead(frames, indices, ahead=2 * AT_ONCE)
        shown = progress(rows, f"Caching {samples.name}", unit, len(indices))
        for chunk in _while_there_is_room(cache, shown):
            cache.images(np.stack(chunk))

    if cache.layers.vision and pictures_read(samples.features) == 1:
        fill("frames", samples.firsts().tolist(), "clips" if samples.clips else "pictures")
        if samples.field == "query_pictures":
            fill("query_frames", range(len(samples)), "queries")


def fill_texts(cache: FrozenCache, samples: Samples, context: Context) -> None:
    if cache.layers.text and samples.has_texts and context.tokenizer:
        distinct = list(dict.fromkeys(map(samples.text, range(len(samples)))))
        shown = progress(distinct, f"Caching {samples.name}", samples.field)
        for chunk in _while_there_is_room(cache, map(context.tokenizer, shown)):
            tokens, lengths = [each.tokens for each in chunk], [each.length for each in chunk]
            cache.texts(np.stack(tokens), np.array(lengths))


def _while_there_is_room(cache: FrozenCache, items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while not cache.is_full and (chunk := list(islice(remaining, AT_ONCE))):
        yield chunk
