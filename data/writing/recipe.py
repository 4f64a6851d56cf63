"""Tells whether a dataset was made of the same examples in the same way, without decoding them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from vlmo_jax.data.example import MAX_FILE_BYTES, Example, Stored
from vlmo_jax.data.messages import progress
from vlmo_jax.data.writing.holdout import rank
from vlmo_jax.errors import UserError
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.storage.digests import digest

RECIPE = "recipe.txt"  # in a dataset's folder: the digest of all that it was made of
APART = ("split", "origin", "pictures", "query_pictures", "video")  # of an example's fields


class Recipe(NamedTuple):
    """The options that decide what becomes of some examples."""

    holdout: Mapping[str, float]
    max_side: int
    max_frames: int

    def digest(self, signatures: Iterable[int]) -> str:
        return digest(json.dumps(self).encode(), np.fromiter(signatures, "<u8"))

    def made(self, dataset: Dataset, examples: Iterable[Example]) -> bool:
        file = dataset.folder / RECIPE
        examples = progress(examples, f"Comparing with {dataset.name}", "examples")
        return file.exists() and file.read_text() == self.digest(read_ahead(signature, examples))


def signature(example: Example) -> int:
    """Of its texts and its pictures' bytes. A video is only sampled, as for its split."""
    clip = example.video and (rank(example), example.video.start, example.video.end)
    texts = {name: value for name, value in vars(example).items() if value and name not in APART}
    hasher = xxhash.xxh3_64(ascii((texts, example.split or "train", clip)).encode())
    for picture in (*example.pictures, *example.query_pictures):
        hasher.update(_content(picture))
    return hasher.intdigest()


def _content(picture: Stored) -> bytes:
    """Nothing, of a picture that cannot be read."""
    try:
        if not isinstance(picture, Path):
            return picture()
        readable = picture.is_file() and picture.stat().st_size <= MAX_FILE_BYTES
        return picture.read_bytes() if readable else b""
    except (OSError, ValueError, UserError):
        return b""
