"""OA-Trans's object-aware contrast (Wang et al., arXiv 2112.00656).

The paper trains on L_matching + 0.5 (L_tag + L_mask). Its streams are crossed on purpose: tags
pick their clip, and a masked anchor picks its caption. To match tags with the anchor would be too
easy, and would train neither vector that retrieval uses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Vectors, fold
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import (
    ContrastiveObjective,
    Embedded,
    Keys,
    Noise,
    Objective,
    Scalar,
)
from vlmo_jax.objectives.contrastive import (
    Pairs,
    both,
    contrastive_loss,
    differ,
    info_nce,
    similarities,
)
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import Captions
from vlmo_jax.pipeline.object_features import Anchor, Tags
from vlmo_jax.pipeline.objects import ObjectOptions


@dataclass(frozen=True)
class ObjectContrast(Objective):
    """What the two terms share. Only the rows in which objects were found take part."""

    uses_dual_encoder = True

    objects: ObjectOptions = field(default_factory=ObjectOptions)

    def check(self, others: Sequence[Objective]) -> None:
        if not any(isinstance(other, ContrastiveObjective) for other in others):
            raise UserError(f"loss.{self.name} adds to the matching loss. Set loss.itc above 0.")

    def nce(self, model: Model, queries: Vectors, candidates: Vectors, negatives: Pairs) -> Scalar:
        logits = similarities(queries, candidates, model.inverse_temperature())
        loss = contrastive_loss if self.objects.symmetric else info_nce
        return loss(logits, negatives)


@dataclass(frozen=True)
class TagContrast(ObjectContrast):
    """The tags' vector t_l must pick its own clip v:  L = NCE(t_l,i · v_j / τ)."""

    name = "tag"
    inputs = (Tags(),)

    def embed(self, model: Model, batch: Batch, keys: Keys) -> Embedded:
        keys, lower = fold(keys, Noise.TAGS), batch.get("cached_tags")
        tags = model.text_tower(batch.tag_tokens, batch.tag_lengths, keys, batch.tag_words, lower)
        return {"tags": tags.vector}

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        negatives = batch.negative_pairs() & both(batch.objects_found) & differ(batch.tag_id)
        return self.nce(model, embedded["tags"], embedded["image"], negatives)


@dataclass(frozen=True)
class MaskContrast(ObjectContrast):
    """The masked anchor's vector v_l must pick its own caption t:  L = NCE(v_l,i · t_j / τ)."""

    name = "mask"
    inputs = (Anchor(), Captions())

    def embed(self, model: Model, batch: Batch, keys: Keys) -> Embedded:
        keys, lower = fold(keys, Noise.ANCHOR), batch.get("cached_anchor")
        anchor = model.vision_tower(batch.anchor, keys, batch.anchor_patches, lower)
        return {"anchor": anchor.vector}

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        negatives = batch.negative_pairs() & both(batch.objects_found)
        return self.nce(model, embedded["anchor"], embedded["text"], negatives)
