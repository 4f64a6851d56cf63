"""Single rows that show the shapes of a run's inputs, from its data or with none."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from vlmo_jax.experiment.data import by_text, row_context, samples_for
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.objectives.base import features_of
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Question, Record
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer


def example_batches(
    settings: Settings, splits: Sequence[Split], model: ModelConfig, tokenizer: Tokenizer | None
) -> Iterator[Batch]:
    """A batch of one row for each split. Without splits, those that feed every objective."""
    objectives = loss_config(settings).objectives
    kinds = (x for split in splits for x in samples_for(split, objectives, bool(model.fusion)))
    sources = [each.by_shape()[0] for each in kinds]
    context = row_context(settings, model, tokenizer)
    for samples in sources or _made_up_samples(settings, model):
        row = one_row(samples, context, 0, np.random.default_rng(0))
        yield Batch({name: array[None] for name, array in row.items()}, samples.skipped)


def _made_up_samples(settings: Settings, model: ModelConfig) -> Iterator[Samples]:
    """They are clips, if the config is one for video."""
    objectives = loss_config(settings).objectives
    Image.new("RGB", (8, 8)).save(picture := BytesIO(), "PNG")
    record = Record("example", (picture.getvalue(),) * 2, ("a",), (Question("", "a"),), label=0)
    for feature in features_of(objectives):
        record = feature.example(record)
    split: Any = _OneRecord(record)
    video = (settings.video.frames or model.vision_side.stack.frames or 1) > 1
    for own in by_text(objectives):
        whole = bool(model.fusion) or any(each.uses_dual_encoder for each in own)
        skipped = tuple(each.name for each in objectives if each not in own)
        yield Samples(split, features_of(own), skipped, whole, True if video and whole else None)


class _OneRecord(list[Record]):
    """As much of a Split as Samples reads."""

    name = "the example"

    def __init__(self, record: Record) -> None:
        super().__init__([record])
        fields = ("frames", "captions", "questions")
        self.counts = {field: np.array([len(getattr(record, field))]) for field in fields}
