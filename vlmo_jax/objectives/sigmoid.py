"""SigLIP's objective (Zhai et al., arXiv 2303.15343)."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import Embedded, Scalar
from vlmo_jax.objectives.contrastive import own_columns, similarities
from vlmo_jax.objectives.pairs import PairContrast
from vlmo_jax.pipeline.batch import Batch


@dataclass(frozen=True)
class SigmoidContrast(PairContrast):
    """Each pair is a binary problem of its own, with a learned temperature τ and bias b:

        L = -(1/n) Σ_i Σ_j log sigmoid( z_ij (v_i · t_j / τ + b) ),   z_ij = 1 if i = j, else -1

    So sigmoid(v · t / τ + b) is the probability that a picture and a text match.
    """

    name = "sigmoid"
    standard_heads = ("sigmoid",)

    def adapt(self, config: ModelConfig) -> ModelConfig:
        return replace(config, logit_bias=True)

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        texts, negatives = self.candidates(embedded, batch)
        logits = similarities(embedded["image"], texts, model.inverse_temperature())
        logits += model.logit_bias()
        positives = own_columns(logits)
        losses = -jax.nn.log_sigmoid(jnp.where(positives, logits, -logits))
        return jnp.where(positives | negatives, losses, 0).sum() / batch.size
