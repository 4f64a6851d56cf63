"""A run's datasets, and which of its objectives each one feeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmo_jax.data import open_datasets
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.media.clips import default_frames
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.objectives.base import Objective, features_of
from vlmo_jax.pipeline.batches import Source, parse_mixture
from vlmo_jax.pipeline.datasets import Dataset, Split
from vlmo_jax.pipeline.feature import lacking
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer


@dataclass(frozen=True)
class TrainingData:
    """The datasets of a run's mixture."""

    datasets: list[Dataset]
    samples: list[Samples]  # of each one's train split
    sources: list[Source]  # the same, with pictures and clips apart, and with their weights

    @property
    def splits(self) -> list[Split]:
        return [each.split for each in self.samples]

    @property
    def epoch(self) -> int:
        return sum(map(len, self.samples))


def training_data(settings: Settings, objectives: Sequence[Objective]) -> TrainingData:
    mixture = parse_mixture(settings.dataset)
    datasets = open_datasets(mixture, settings.data_dir)
    samples = [samples_for(dataset["train"], objectives) for dataset in datasets]
    for objective in objectives:
        if all(objective.name in each.skipped for each in samples):
            raise UserError(
                f"No dataset feeds loss.{objective.name}: {_needs(objective, samples[0].split)}."
            )
    if settings.objects.change_main_streams and not any(x.split.has_objects for x in samples):
        raise UserError(
            "objects.tags and objects.visual need objects: run `vlmo annotate NAME --objects`."
        )
    column = settings.negatives.column
    if column and not any(column in each.split.columns for each in samples):
        raise UserError(
            f"No dataset has negatives.column {column!r}. `vlmo prepare table --columns={column}` "
            "keeps it."
        )
    sources = [
        Source(part, weight * len(part) / len(whole) if weight else len(part))
        for whole, weight in zip(samples, mixture.values(), strict=True)
        for part in whole.by_shape()
    ]
    return TrainingData(datasets, samples, sources)


def samples_for(split: Split, objectives: Sequence[Objective]) -> Samples:
    """The split's samples, with the features of those objectives that it can feed."""
    fed = [each for each in objectives if not lacking(features_of([each]), split)]
    if not fed:
        reasons = "; ".join(_needs(each, split) for each in objectives)
        raise UserError(f"{split.name} has nothing for this run's losses: {reasons}.")
    return Samples(
        split,
        features_of(fed),
        skipped=tuple(each.name for each in objectives if each not in fed),
        for_dual_encoder=any(each.uses_dual_encoder for each in fed),
    )


def row_context(
    settings: Settings, model: ModelConfig, tokenizer: Tokenizer | None, exact: bool = True
) -> Context:
    # A cache is of use only for a picture that comes again with the same pixels.
    augmentation = settings.augmentation if settings.augment and not settings.cache_frozen else None
    frames = settings.video.frames or default_frames(model.vision)
    random_frames = not settings.cache_frozen
    return Context(model, tokenizer, augmentation, frames, settings.objects, random_frames, exact)


def _needs(objective: Objective, split: Split) -> str:
    return f"{objective.name} needs {lacking(features_of([objective]), split)}"


def skipped_terms(data: TrainingData, objectives: Sequence[Objective]) -> list[str]:
    """A sentence for each dataset whose batches leave some terms out."""
    lines = []
    for samples in data.samples:
        if skipped := [each for each in objectives if each.name in samples.skipped]:
            missing = lacking(features_of(skipped), samples.split)
            lines.append(f"{samples.name} skips {', '.join(samples.skipped)}. It has no {missing}.")
    return lines
