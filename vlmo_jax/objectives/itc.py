"""The contrastive objective of all three papers, as VLMo has it (Bao et al., arXiv 2111.02358)."""

from dataclasses import dataclass, replace

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import Embedded, Scalar
from vlmo_jax.objectives.contrastive import contrastive_loss, info_nce, similarities
from vlmo_jax.objectives.pairs import PairContrast
from vlmo_jax.pipeline.batch import Batch


@dataclass(frozen=True)
class ImageTextContrast(PairContrast):
    """Image-text contrast (ITC). With unit vectors v and t, and a learned temperature τ:

        L = ½ ( NCE(v_i · t_j / τ) + NCE(t_i · v_j / τ) )

    The authors' release averages it with the same loss on a second pair of vectors, which pass
    through the vision-language experts. Hard negative captions join the first direction.
    """

    name = "itc"

    def adapt(self, config: ModelConfig) -> ModelConfig:
        return replace(config, second_pair=config.vision_side.stack.vl_layers > 0)

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        texts, negatives = self.candidates(embedded, batch)
        logits = similarities(embedded["image"], texts, model.inverse_temperature())
        image_to_text = info_nce(logits, negatives)
        text_to_image = info_nce(logits[:, : batch.size].T, batch.negative_pairs())
        loss = (image_to_text + text_to_image) / 2
        if not model.config.second_pair:
            return loss
        scale = model.inverse_temperature("vl_itc")
        logits = similarities(embedded["vl_image"], embedded["vl_text"], scale)
        return (loss + contrastive_loss(logits, batch.negative_pairs())) / 2
