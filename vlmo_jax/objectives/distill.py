"""Distillation from a frozen teacher, as in MobileCLIP (Vasu et al., arXiv 2311.17049)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import ContrastiveObjective, Embedded, Objective, Scalar
from vlmo_jax.objectives.contrastive import Logits, similarities
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.feature import Feature, Row
from vlmo_jax.pipeline.features import Captions, Pictures

if TYPE_CHECKING:
    from vlmo_jax.pipeline.sample import Sample

# The teacher runs before the step, and puts its vectors in the place of its inputs.
TEACHER_INPUTS = ("teacher_frames", "teacher_tokens", "teacher_lengths")
TEACHER_VECTORS = ("teacher_image", "teacher_text")  # whose product is the teacher's logit


@dataclass(frozen=True)
class TeacherInputs(Feature):
    """The student's crop and caption, in the teacher's own pixels and tokens."""

    requires = (Pictures(), Captions())

    def read(self, sample: Sample) -> Row:
        if not sample.context.teacher:  # a run that is only traced or planned needs just shapes
            vector = np.zeros(sample.context.model.embedding_width, np.float32)
            return dict.fromkeys(TEACHER_VECTORS, vector)
        seen = sample.under(sample.context.teacher)
        frames = [seen.show(seen.picture(number), sample.view) for number in sample.frame_numbers]
        inputs = np.stack(frames), seen.encoded_text.tokens, np.array(seen.encoded_text.length)
        return dict(zip(TEACHER_INPUTS, inputs, strict=True))


@dataclass(frozen=True)
class Distillation(ContrastiveObjective):
    """The student learns how the teacher shares each picture among the batch's texts, and back:

        L = ½ ( KL(softmax(T) ‖ softmax(S)) + KL(softmax(Tᵀ) ‖ softmax(Sᵀ)) )

    T and S are the two models' logits, each at its own temperature, so their widths may differ.
    """

    name = "distill"
    inputs = (Pictures(), Captions(), TeacherInputs())

    teacher: str = ""

    def check(self, others: Sequence[Objective]) -> None:
        if not self.teacher:
            raise UserError("loss.distill needs a model to learn from. Set teacher.")

    def contrast(self, model: Model, embedded: Embedded, batch: Batch) -> Scalar:
        student = similarities(embedded["image"], embedded["text"], model.inverse_temperature())
        teacher = similarities(batch["teacher_image"], batch["teacher_text"], jnp.ones(()))
        return (_divergence(student, teacher) + _divergence(student.T, teacher.T)) / 2


def _divergence(student: Logits, teacher: Logits) -> Scalar:
    log_ratios = jax.nn.log_softmax(teacher) - jax.nn.log_softmax(student)
    return jnp.sum(jax.nn.softmax(teacher) * log_ratios, axis=1).mean()
