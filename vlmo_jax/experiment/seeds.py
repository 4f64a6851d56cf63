"""The independent streams of random numbers that a run's one seed gives."""

from enum import IntEnum

import jax
from jaxtyping import Array, Int, Key


class Stream(IntEnum):
    """What a key is for. The numbers never change, so that a seed keeps giving the same run."""

    WEIGHTS = 0
    NOISE = 1
    LORA_FACTORS = 3


def seed_key(seed: int | Int[Array, ""], stream: Stream) -> Key[Array, ""]:
    return jax.random.fold_in(jax.random.key(seed), stream.value)
