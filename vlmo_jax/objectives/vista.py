"""ViSTA's objective (Cheng et al., arXiv 2203.16778)."""

from dataclasses import dataclass, replace

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import ContrastiveObjective, Embedded, Scalar
from vlmo_jax.objectives.contrastive import both, contrastive_loss, similarities
from vlmo_jax.pipeline.batch import Batch


@dataclass(frozen=True)
class FusionTextContrast(ContrastiveObjective):
    """Fusion-text contrast (FTC), between the [FUS] token's vector f and the caption's t:

        L = ½ ( NCE(f_i · t_j / τ) + NCE(t_i · f_j / τ) )

    Only pictures with scene text take part. The paper trains on 0.9 L_itc + 0.1 L_ftc.
    """

    name = "ftc"

    def adapt(self, config: ModelConfig) -> ModelConfig:
        return replace(config, fusion_vector=True)

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        scale = model.inverse_temperature()
        logits = similarities(embedded["fusion"], embedded["text"], scale)
        return contrastive_loss(logits, batch.negative_pairs() & both(batch.ocr_found))
