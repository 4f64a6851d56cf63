"""Whether a split holds what a task reads."""

from vlmo_jax.objectives.base import features_of
from vlmo_jax.objectives.loss import BUILT_IN
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.feature import lacking


def lacks(split: Split, head: str) -> str:
    """What the split would need to score that head, or "". It is what trains the head."""
    return lacking(features_of(each for each in BUILT_IN if each.name == head), split)
