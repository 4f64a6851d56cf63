"""What a feature reads: one record with one of its texts, and what the whole run shares."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from vlmo_jax.media.clips import CLIP_FRAMES
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.resizing import Pixels, least_side
from vlmo_jax.models.config import ModelConfig, VisionConfig
from vlmo_jax.pipeline.answers import normalise
from vlmo_jax.pipeline.augment import Augmentation, View, evaluation_view, random_view
from vlmo_jax.pipeline.objects import ObjectOptions
from vlmo_jax.pipeline.record import Detection, Record
from vlmo_jax.pipeline.signs import Slot, sign_slots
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
    teacher: "Context | None" = None  # how the model of `loss.distill` reads a sample

    @cached_property
    def answer_classes(self) -> dict[str, int]:
        return {normalise(answer): index for index, answer in enumerate(self.model.answers)}

    @cached_property
    def scene_text_tokenizer(self) -> Tokenizer:
        assert self.tokenizer and self.model.scene_text
        return self.tokenizer.with_length(self.model.scene_text.encoder.length)


@dataclass(repr=False, eq=False)
class Sample:
    """A record with one of its texts, on its way through the features.

    A feature reads `record`, `text`, `text_number` and `tokenizer`, and draws from `rng`. `row`
    holds the arrays of the features before it.
    """

    record: Record
    text_number: int
    text: str
    context: Context
    rng: np.random.Generator
    clip_length: int  # how many of the record's frames a row holds
    split_name: str
    query_number: int = 0  # which of the record's query pictures is meant, in place of a text
    row: dict[str, np.ndarray] = field(default_factory=dict)
    # What a feature chooses for those after it:
    frame_numbers: list[int] = field(default_factory=lambda: [0])  # by Pictures
    view: View = field(init=False)  # the crop and flip, by Pictures
    anchor: int = field(init=False)  # a frame, by Objects
    objects: list[Detection] = field(init=False)  # and that frame's, as the view shows them

    def __str__(self) -> str:
        return f"{self.split_name}: {self.record.id!r}"

    def under(self, context: Context) -> "Sample":
        """The same record and text, as another model reads them."""
        return replace(self, context=context, row={})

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

    @cached_property
    def sign_slots(self) -> list[Slot]:
        """The picture's words, as fusion layers read them."""
        count = self.context.model.sign_slots
        return sign_slots(self.record.scene_text, self.tokenizer, count) if count else []

    def picture(self, frame: int) -> Image.Image:
        return self.decoded(self.record.frames[frame])

    def decoded(self, stored: bytes) -> Image.Image:
        """It may be smaller than it is stored, but has all the detail that the model can use."""
        return open_picture(stored, least_side(self.vision, self.context.exact))

    def show(self, image: Image.Image, view: View) -> Pixels:
        return view.show(image, self.vision, self.context.exact)

    def choose_view(self, image: Image.Image) -> View:
        if self.context.augmentation:
            return random_view(image.size, self.context.augmentation, self.rng)
        return evaluation_view(image.size, self.vision)
