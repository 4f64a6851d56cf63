"""A run's loss: the built-in objectives by their names, and any others beside them."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Key

from vlmo_jax.errors import unknown
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.objectives import (
    captioning,
    distill,
    itc,
    itm,
    matryoshka,
    mim,
    mlm,
    nlvr2,
    oa_trans,
    sigmoid,
    vista,
    vqa,
)
from vlmo_jax.objectives.base import Objective, Scalar
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.objectives.phases import Terms, Weighted, weighted_loss
from vlmo_jax.pipeline.batch import as_batch

# Each gets the config key `loss.NAME`.
BUILT_IN: tuple[Objective, ...] = (
    itc.ImageTextContrast(),
    sigmoid.SigmoidContrast(),
    vista.FusionTextContrast(),
    oa_trans.TagContrast(),
    oa_trans.MaskContrast(),
    itm.ImageTextMatching(),
    mlm.MaskedLanguageModelling(),
    mim.MaskedImageModelling(),
    vqa.QuestionAnswering(),
    nlvr2.VisualReasoning(),
    captioning.Captioning(),
    matryoshka.Matryoshka(),
    distill.Distillation(),
)


def built_in(name: str) -> Objective:
    by_name = {objective.name: objective for objective in BUILT_IN}
    if name not in by_name:
        raise unknown("built-in objective", name, by_name)
    return by_name[name]


@dataclass(frozen=True)
class LossConfig:
    """Which objectives a run trains on, and how it takes a batch."""

    weights: tuple[tuple[str, float], ...]  # by the objective's name
    given: tuple[Objective, ...] = ()  # any other name means a built-in one with its defaults
    mask_duplicates: bool = NegativeOptions.mask_duplicates
    accumulation: int = 1  # the row-by-row phases take the batch in this many parts

    @property
    def weighted(self) -> Weighted:
        by_name = {objective.name: objective for objective in (*BUILT_IN, *self.given)}
        return [(weight, by_name[name]) for name, weight in self.weights]

    @property
    def objectives(self) -> list[Objective]:
        return [objective for _, objective in self.weighted]


def total_loss(
    params: Params,
    model: Model,
    config: LossConfig,
    arrays: Mapping[str, Array],
    key: Key[Array, ""],
) -> tuple[Scalar, Terms]:
    """The loss, and each term before its weight."""
    batch = as_batch(arrays)
    if not config.mask_duplicates:  # every row then counts as unlike every other
        rows = jnp.arange(batch.size)
        batch |= {"picture_id": rows, "text_id": rows, "tag_id": rows, "hard_id": rows + batch.size}
    return weighted_loss(params, model, config.weighted, batch, key, config.accumulation)
