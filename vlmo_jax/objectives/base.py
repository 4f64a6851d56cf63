"""What an objective is. The built-in ones are subclasses, with no rights that yours lack."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float, Key

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.feature import Feature, in_order
from vlmo_jax.pipeline.features import Captions, Pictures

Keys = Key[Array, "batch"]  # one per row, so a row's noise is the same however a batch is split
Embedded = Mapping[str, Array]  # by name, with a row for each of the batch's
Scalar = Float[Array, ""]
Losses = Float[Array, "batch ..."]
RowLosses = Losses | tuple[Losses, Array]


class Objective:
    """One term of the loss. A subclass sets `name` and `inputs`, and overrides what it needs.

    A step runs in three phases, and the term is what `contrast` and `row_losses` give together:

    1. `embed` works row by row.
    2. `contrast` and `mine` see every row of the batch, from all devices.
    3. `row_losses` works row by row.

    The row-by-row methods may be given any part of the batch, and must not mix its rows. Then the
    loss and its gradient are the same on any devices and with any accumulation. `model` is the
    Flax module, bound to its parameters.
    """

    name: str  # in the logs
    inputs: tuple[Feature, ...] = ()  # what it reads of a record

    # The model gets projections and a temperature, and `embedded` holds "image" and "text".
    uses_dual_encoder: bool = False
    # The model has to be a VLMo, which keeps its vision-language experts, or have fusion layers.
    uses_fusion_encoder: bool = False
    # If not, its texts pass no text tower, and the frozen cache need not hold them.
    uses_text_tower: bool = True
    # The built-in objectives whose heads it trains. `match` then reads "itm", and so on.
    standard_heads: tuple[str, ...] = ()

    def adapt(self, config: ModelConfig) -> ModelConfig:
        """The model with what else it needs, such as SigLIP's bias."""
        return config

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        """The Flax modules that it adds. Each becomes the model's attribute of that name.

        A name ends in `_head`, as in `{"colour_head": nn.Dense(6)}`.
        """
        return {}

    def fit(
        self, config: ModelConfig, batches: Iterable[Batch], rng: np.random.Generator
    ) -> Mapping[str, np.ndarray]:
        """First weights for its new heads, by path, which it fits to some of the run's batches."""
        return {}

    def check(self, others: Sequence["Objective"]) -> None:
        """Raises UserError if it cannot train beside the run's other objectives."""

    def embed(self, model: Model, batch: Batch, keys: Keys) -> Embedded:
        """More arrays for `embedded`. Gradients flow through them."""
        return {}

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar | None:
        """A loss that compares the rows of the whole batch."""
        return None

    def mine(self, model: Model, embedded: Embedded, batch: Batch, keys: Keys) -> Embedded:
        """More arrays for the batch that `row_losses` gets. No gradient flows through them."""
        return {}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses | None:
        """Losses with a row along the first axis, or (losses, weights) of one shape.

        The term is their mean, or weighted mean, over the whole batch.
        """
        return None


class ContrastiveObjective(Objective):
    """An objective on the unit vectors `embedded["image"]` and `embedded["text"]`.

    They are the vectors that retrieval ranks by, and are computed once for all objectives.
    """

    inputs: tuple[Feature, ...] = (Pictures(), Captions())
    uses_dual_encoder = True


def features_of(objectives: Iterable[Objective]) -> tuple[Feature, ...]:
    """All that these objectives read, the dual encoder's pictures and captions included."""
    features: list[Feature] = []
    for objective in objectives:
        if objective.uses_dual_encoder:
            features += ContrastiveObjective.inputs
        features += objective.inputs
    return in_order(features)


class Noise(IntEnum):
    """What the built-in passes fold a row's key with. Other numbers would change every run."""

    IMAGE = 0
    TEXT = 1
    IMAGE_DRAW = 2
    TEXT_DRAW = 3
    MASKED_WORDS = 4
    MASKED_PATCHES = 5
    TASK = 6
    MATCHING = 7  # and the next two, one for each pass
    TAGS = 10
    ANCHOR = 11
    NEGATIVE_SIDE = 12
    HARD_CAPTION = 13
