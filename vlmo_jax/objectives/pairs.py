"""What the losses on picture and caption share: the choice of negatives."""

from dataclasses import dataclass, field

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from vlmo_jax.models.layers import fold
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import ContrastiveObjective, Embedded, Keys, Noise
from vlmo_jax.options import option
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.feature import Feature
from vlmo_jax.pipeline.features import HardCaption


@dataclass(frozen=True)
class NegativeOptions:
    """The keys `negatives.*`."""

    hard: bool = True  # if not, ITM draws its negatives uniformly
    group: int = 0  # it draws within groups of this many rows; 0 is the whole batch
    per_row: int = option(2, low=1, high=2)  # a wrong picture and a wrong text, or one of them
    mask_duplicates: bool = True  # rows that share a picture or a text are negatives in no loss
    column: str = ""  # a table's column of captions that are wrong for their row's picture


@dataclass(frozen=True)
class PairContrast(ContrastiveObjective):
    """A picture is compared with the batch's captions, and with its hard negative captions."""

    negatives: NegativeOptions = field(default_factory=NegativeOptions)

    @property
    def inputs(self) -> tuple[Feature, ...]:  # type: ignore[override]
        hard = (HardCaption(self.negatives.column),) if self.negatives.column else ()
        return *ContrastiveObjective.inputs, *hard

    def embed(self, model: Model, batch: Batch, keys: Keys) -> Embedded:
        if not self.negatives.column:
            return {}
        keys, lower = fold(keys, Noise.HARD_CAPTION), batch.get("cached_hard")
        hard = model.text_tower(batch.hard_tokens, batch.hard_lengths, keys, lower=lower)
        return {f"{self.name}_hard_text": hard.vector}

    def candidates(
        self, embedded: Embedded, batch: Batch
    ) -> tuple[Float[Array, "texts width"], Bool[Array, "batch texts"]]:
        """The texts, with each row's own at its place, and which are negatives for each picture."""
        texts, negatives = embedded["text"], batch.negative_pairs()
        if not self.negatives.column:
            return texts, negatives
        # One row's wrong caption may be right for another's picture. A mined one is for some.
        right_ids = jnp.column_stack([batch.text_id, batch.caption_ids])
        wrong = batch.hard_found & (right_ids[:, :, None] != batch.hard_id).all(axis=1)
        return (
            jnp.concatenate([texts, embedded[f"{self.name}_hard_text"]]),
            jnp.concatenate([negatives, wrong], axis=1),
        )
