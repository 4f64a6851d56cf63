"""How a sample becomes a row of a batch: each feature adds its arrays in turn."""

import copy
from dataclasses import dataclass
from functools import partial

import grain
import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.feature import Feature, Row, in_order
from vlmo_jax.pipeline.features import Pictures, SignWords
from vlmo_jax.pipeline.object_features import AnchorAsClip, TagsInCaption
from vlmo_jax.pipeline.sample import Context, Sample
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.scene_text import SceneTextWords


@dataclass(frozen=True)
class AddFeature(grain.transforms.Map):
    """The Grain transform of one feature."""

    feature: Feature

    def map(self, sample: Sample) -> Sample:
        kind = type(self.feature).__name__
        try:
            arrays = self.feature.read(sample)
        except Exception as error:
            error.add_note(f"The feature {kind} was reading {sample}.")
            raise
        if not isinstance(arrays, dict):
            raise UserError(f"{kind}.read must return a dict of arrays.")
        if taken := (arrays.keys() & sample.row.keys()).difference(self.feature.replaces):
            raise UserError(
                f"Two different features make the array {taken.pop()!r}, of which {kind} is the "
                "second. Give the objectives equal features, or rename one array."
            )
        sample.row |= {name: np.asarray(array) for name, array in arrays.items()}
        return sample


def transforms(samples: Samples, context: Context) -> list[AddFeature]:
    """For the features that the objectives ask for, and those that the model and config add."""
    features = list(samples.features)
    if context.model.scene_text and samples.whole_clips:
        features.append(SceneTextWords())
    if Pictures() in features and context.model.sign_slots:
        features.append(SignWords())
    if Pictures() in features and context.objects.visual == "anchor":
        features.append(AnchorAsClip())
    if Pictures() in features and context.objects.tags == "in_caption":
        features.append(TagsInCaption())
    return [AddFeature(feature) for feature in in_order(features)]


def _sample(samples: Samples, context: Context, index: int, rng: np.random.Generator) -> Sample:
    record, number = samples[index]
    return Sample(
        record,
        number if samples.has_texts else 0,
        samples.text_of(record, number),
        context,
        copy.deepcopy(rng),  # Grain gives its generator to the next sample
        clip_length=context.frames if samples.clips else 1,
        split_name=samples.name,
        query_number=number,
    )


def rows_of(indices: grain.MapDataset, samples: Samples, context: Context) -> grain.MapDataset:
    """The row of each of the `indices`. One generator serves all of a row's features."""
    dataset = indices.random_map(partial(_sample, samples, context))
    for transform in transforms(samples, context):
        dataset = dataset.map(transform)
    return dataset.map(lambda sample: sample.row)


def one_row(samples: Samples, context: Context, index: int, rng: np.random.Generator) -> Row:
    sample = _sample(samples, context, index, rng)
    for transform in transforms(samples, context):
        transform.map(sample)
    return sample.row
