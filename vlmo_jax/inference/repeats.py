"""Items that occur more than once, so that the work on them is done once."""

from collections.abc import Hashable, Iterable

import numpy as np
from jaxtyping import Int


def first_alike(values: Iterable[Hashable]) -> Int[np.ndarray, "values"]:
    """For each value, the place at which it first occurs."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(value, place) for place, value in enumerate(values)], int)
