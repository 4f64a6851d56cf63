"""Zero-shot classification: a picture gets the class whose prompts are nearest to it."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.inference.small_vectors import unit_length

SLOT = "{}"  # where a template takes the class's name
PHOTO = "a photo of a {}."


def default_name(label: str) -> str:
    """What a prompt calls a class."""
    return label.replace("_", " ")


class Prompts:
    """Each template, filled with each class's name."""

    def __init__(self, names: Iterable[str], templates: Sequence[str]) -> None:
        if not templates or not all(isinstance(x, str) and SLOT in x for x in templates):
            raise UserError(f"Each template must be a text with {SLOT} for the class, as {PHOTO!r}")
        self.texts = [each.replace(SLOT, name) for name in names for each in templates]
        self._of_a_class = len(templates)

    def mean(
        self, rows: Float[np.ndarray, "texts columns"]
    ) -> Float[np.ndarray, "classes columns"]:
        """Over the prompts of each class."""
        return rows.reshape(-1, self._of_a_class, rows.shape[1]).mean(axis=1)

    def vectors(self, own: Float[np.ndarray, "texts width"]) -> Float[np.ndarray, "classes width"]:
        """A class's is the mean of its prompts', at unit length, as CLIP's authors make it."""
        return unit_length(self.mean(own))
