"""How a sample becomes a row of a batch: each feature adds its arrays in turn."""

import copy
from dataclasses import dataclass, field
from functools import cached_property, partial

import grain
import numpy as np
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import CLIP_FRAMES
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.resizing import Pixels, least_side
from vlmo_jax.models.config import ModelConfig, VisionConfig
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.pipeline.answers import normalise
from vlmo_jax.pipeline.augment import Augmentation, View, evaluation_view, random_view
from vlmo_jax.pipeline.feature import Feature, Row, in_order
from vlmo_jax.pipeline.features import Pictures
from vlmo_jax.pipeline.object_features import AnchorAsClip, TagsInCaption
from vlmo_jax.pipeline.objects import ObjectOptions
from vlmo_jax.pipeline.record import Detection
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.scene_text import encode_words
from vlmo_jax.pipeline.tokenizer import Encoded, Tokenizer


@dataclass(frozen=True)
class Context:
    """What all of a run's samples share."""

    model: ModelConfig
    tokenizer: Tokenizer | None
    augmentation: Augmentation | None = None
    frames: int = CLIP_FRAMES
    objects: ObjectOptions = field(default_factory=ObjectOptions)
    random_frames: bool = True  # or the middle one of each segment, as in evaluation
    exact: bool = True  # as in `Compute`

    @cached_property
    def answer_classes(self) -> dict[str, int]:
        return {normalise(answer): index for index, answer in enumerate(self.model.answers)}

    @cached_property
    def scene_text_tokenizer(self) -> Tokenizer:
        assert self.tokenizer and self.model.scene_text
        return self.tokenizer.with_length(self.model.scene_text.encoder.length)


class Sample:
    """A record with one of its texts, on its way through the features.

    A feature reads `record`, `text`, `text_number` and `tokenizer`, and draws from `rng`. `row`
    holds the arrays of the features before it.
    """

    view: View  # the crop and flip that Pictures chose
    anchor: int  # the frame that Objects chose
    objects: list[Detection]  # and its objects, as the view shows them

    def __init__(
        self, samples: Samples, context: Context, index: int, rng: np.random.Generator
    ) -> None:
        self.record, self.text_number = samples[index]
        self.text = samples.text_of(self.record, self.text_number)
        self.context = context
        self.rng = copy.deepcopy(rng)  # Grain gives its generator to the next sample
        self.row: Row = {}
        self.clip_length = context.frames if samples.clips else 1
        self.frame_numbers = [0]
        self._origin = samples.name

    def __str__(self) -> str:
        return f"{self._origin}: {self.record.id!r}"

    @property
    def vision(self) -> VisionConfig:
        return self.context.model.vision_side

    @property
    def tokenizer(self) -> Tokenizer:
        assert self.context.tokenizer
        return self.context.tokenizer

    @cached_property
    def encoded_text(self) -> Encoded:
        return self.tokenizer(self.text)

    def picture(self, frame: int) -> Image.Image:
        """It may be smaller than it is stored, but has all the detail that the model can use."""
        return open_picture(self.record.frames[frame], least_side(self.vision, self.context.exact))

    def show(self, image: Image.Image, view: View) -> Pixels:
        return view.show(image, self.vision, self.context.exact)

    def choose_view(self, image: Image.Image) -> View:
        if self.context.augmentation:
            return random_view(image.size, self.context.augmentation, self.rng)
        return evaluation_view(image.size, self.vision)


@dataclass(frozen=True)
class SceneTextWords(Feature):
    """The words in the picture and their boxes, as the arrays `ocr_*`."""

    def read(self, sample: Sample) -> Row:
        tokenizer, config = sample.context.scene_text_tokenizer, sample.context.model.scene_text
        assert config
        arrays = encode_words(sample.record.scene_text, tokenizer, config)
        return {f"ocr_{name}": x for name, x in zip(SceneText._fields, arrays, strict=True)}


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
    if context.model.scene_text and samples.for_dual_encoder:
        features.append(SceneTextWords())
    if Pictures() in features and context.objects.visual == "anchor":
        features.append(AnchorAsClip())
    if Pictures() in features and context.objects.tags == "in_caption":
        features.append(TagsInCaption())
    return [AddFeature(feature) for feature in in_order(features)]


def rows_of(indices: grain.MapDataset, samples: Samples, context: Context) -> grain.MapDataset:
    """The row of each of the `indices`. One generator serves all of a row's features."""
    dataset = indices.random_map(partial(Sample, samples, context))
    for transform in transforms(samples, context):
        dataset = dataset.map(transform)
    return dataset.map(lambda sample: sample.row)


def one_row(samples: Samples, context: Context, index: int, rng: np.random.Generator) -> Row:
    sample = Sample(samples, context, index, rng)
    for transform in transforms(samples, context):
        transform.map(sample)
    return sample.row
