"""A run's datasets, and which of its objectives each one feeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmo_jax.data import open_datasets
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.media.clips import default_frames
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.objectives.base import ContrastiveObjective, Objective, features_of
from vlmo_jax.pipeline.batches import Source, parse_mixture
from vlmo_jax.pipeline.datasets import Dataset, Split
from vlmo_jax.pipeline.feature import Feature, lacking, pictures_read, texts_read
from vlmo_jax.pipeline.features import Captions, Column, HardCaption, Pictures, QueryPictures
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import Tokenizer


@dataclass(frozen=True)
class TrainingData:
    """The datasets of a run's mixture."""

    datasets: list[Dataset]
    samples: list[Samples]  # of each one's train split, with captions and questions apart
    sources: list[Source]  # the same, with pictures and clips apart, and with their weights

    @property
    def splits(self) -> list[Split]:
        return [each["train"] for each in self.datasets]

    @property
    def epoch(self) -> int:
        return sum(map(len, self.samples))


def training_data(settings: Settings, objectives: Sequence[Objective]) -> TrainingData:
    mixture = parse_mixture(settings.dataset)
    datasets = open_datasets(mixture, settings.data_dir)
    fusing = bool(settings.fusion.layers)
    by_dataset = [samples_for(dataset["train"], objectives, fusing) for dataset in datasets]
    samples = [each for kinds in by_dataset for each in kinds]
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
            "keeps it, and `vlmo mine` makes one."
        )
    sources = [
        Source(part, weight * len(part) / sum(map(len, kinds)) if weight else len(part))
        for kinds, weight in zip(by_dataset, mixture.values(), strict=True)
        for kind in kinds
        for part in kind.by_shape()
    ]
    return TrainingData(datasets, samples, sources)


def samples_for(
    split: Split, objectives: Sequence[Objective], fusion_layers: bool = False
) -> list[Samples]:
    """The split's samples, with the features of those objectives that it can feed.

    A row holds a caption, a question or a query picture, so a split may give several kinds.
    """
    fed = [each for each in objectives if not lacking(features_of([each]), split)]
    paired = [each for each in objectives if _takes_query_pictures(each, split)]
    if not fed and not paired:
        reasons = "; ".join(_needs(each, split) for each in objectives)
        raise UserError(f"{split.name} has nothing for this run's losses: {reasons}.")

    def samples(own: Sequence[Objective], features: tuple[Feature, ...]) -> Samples:
        skipped = (x.name for x in objectives if x not in own)
        whole_clips = any(each.uses_dual_encoder for each in own)
        whole_clips |= fusion_layers and pictures_read(features) == 1
        return Samples(split, features, tuple(skipped), whole_clips)

    kinds = [samples(own, features_of(own)) for own in by_text(fed) if own]
    return [*kinds, samples(paired, _with_query_pictures(paired))] if paired else kinds


def _takes_query_pictures(objective: Objective, split: Split) -> bool:
    """A loss on the two vectors does, if it reads nothing else of a caption."""
    features = _with_query_pictures([objective])
    plain = all(isinstance(x, Pictures | QueryPictures | HardCaption | Column) for x in features)
    return isinstance(objective, ContrastiveObjective) and plain and not lacking(features, split)


def _with_query_pictures(objectives: Sequence[Objective]) -> tuple[Feature, ...]:
    """Their features, with query pictures in the place of captions."""
    return tuple(QueryPictures() if x == Captions() else x for x in features_of(objectives))


def reads_texts(splits: Sequence[Split], objectives: Sequence[Objective]) -> bool:
    """A run on pairs of pictures alone does not, and so can train a lone vision tower."""
    if not any(split.has_query_pictures for split in splits):
        return bool(texts_read(features_of(objectives)))
    return any(each.has_texts for split in splits for each in samples_for(split, objectives))


def by_text(objectives: Sequence[Objective]) -> list[list[Objective]]:
    """Those that can train on a caption, and those that can on a question."""
    read = [texts_read(features_of([each])) for each in objectives]
    return [
        [each for each, own in zip(objectives, read, strict=True) if own in ("", kind)]
        for kind in sorted(set(read) - {""}) or [""]
    ]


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
    for split in data.splits:
        own = [each for each in data.samples if each.name == split.name]
        if skipped := [x for x in objectives if all(x.name in each.skipped for each in own)]:
            names, missing = (each.name for each in skipped), lacking(features_of(skipped), split)
            lines.append(f"{split.name} skips {', '.join(names)}. It has no {missing}.")
    return lines
