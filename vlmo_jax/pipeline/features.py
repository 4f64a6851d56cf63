"""The features that any objective may ask for: pictures, texts and targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.pipeline.answers import answer_scores, normalise
from vlmo_jax.pipeline.feature import Feature, Row, Stage, content_id
from vlmo_jax.pipeline.masking import mask_patches, mask_words
from vlmo_jax.pipeline.signs import sign_arrays

if TYPE_CHECKING:
    from vlmo_jax.pipeline.datasets import Split
    from vlmo_jax.pipeline.record import Record
    from vlmo_jax.pipeline.sample import Sample

SHOWN_CHARACTERS = 80  # of a cell, in a message
KNOWN_CAPTIONS = 8  # of a record, that no other row's hard caption is held against


@dataclass(frozen=True)
class Pictures(Feature):
    """`frames` and `picture_id`: a picture, or a clip's frames, all cropped and flipped alike."""

    stage = Stage.PICTURES
    pictures = 1

    def read(self, sample: Sample) -> Row:
        stored = sample.record.frames
        if len(stored) > 1:
            rng = sample.rng if sample.context.random_frames else None
            sample.frame_numbers = sample_indices(len(stored), sample.clip_length, rng)
        images = [sample.picture(number) for number in sample.frame_numbers]
        sample.view = sample.choose_view(images[0])
        return {
            "frames": np.stack([sample.show(image, sample.view) for image in images]),
            "picture_id": content_id(b"".join(stored)),
        }


@dataclass(frozen=True)
class PicturePair(Feature):
    """`frames`: a record's first two pictures, each cropped and flipped by itself."""

    stage = Stage.PICTURES
    pictures = 2

    def read(self, sample: Sample) -> Row:
        images = [sample.picture(0), sample.picture(1)]
        pixels = [sample.show(image, sample.choose_view(image)) for image in images]
        return {"frames": np.stack(pixels)}


@dataclass(frozen=True)
class Captions(Feature):
    """`tokens`, `lengths` and `text_id`. Each caption of a record is a sample."""

    stage = Stage.TEXT
    texts = "captions"

    def read(self, sample: Sample) -> Row:
        encoded = sample.encoded_text
        return {
            "tokens": encoded.tokens,
            "lengths": np.array(encoded.length),
            "text_id": content_id(encoded.tokens.tobytes()),
        }


@dataclass(frozen=True)
class Questions(Captions):
    """The same arrays. Each question of a record is a sample."""

    texts = "questions"


@dataclass(frozen=True)
class QueryPictures(Feature):
    """`query_frames`, and their `text_id`. Each query picture of a record is a sample.

    It takes the place of a caption, and is cropped and flipped by itself.
    """

    stage = Stage.TEXT
    texts = "query_pictures"

    def read(self, sample: Sample) -> Row:
        stored = sample.record.query_pictures[sample.query_number]
        image = sample.decoded(stored)
        pixels = sample.show(image, sample.choose_view(image))
        return {"query_frames": pixels[None], "text_id": content_id(stored)}


@dataclass(frozen=True)
class HardCaption(Feature):
    """A column's wrong caption, as the arrays `hard_*`. A row or a dataset may have none.

    `caption_ids` are the ids of the record's right captions, repeated or cut to one number.
    """

    column: str

    def read(self, sample: Sample) -> Row:
        cells = sample.record.columns.get(self.column)
        text = cells[sample.text_number].strip() if cells else ""
        encoded = sample.tokenizer(text)
        right = map(sample.tokenizer, sample.record.captions[:KNOWN_CAPTIONS])
        ids = [content_id(each.tokens.tobytes()) for each in right]
        return {
            "caption_ids": np.resize(np.array(ids, np.uint32), KNOWN_CAPTIONS),
            "hard_tokens": encoded.tokens,
            "hard_lengths": np.array(encoded.length),
            "hard_id": content_id(encoded.tokens.tobytes()),
            "hard_found": np.array(bool(text)),
        }


@dataclass(frozen=True)
class MaskedWords(Feature):
    """`masked_tokens`, with the `masked_positions` to predict and their `masked_labels`."""

    requires = (Captions(),)

    def read(self, sample: Sample) -> Row:
        tokenizer = sample.tokenizer
        return mask_words(sample.encoded_text, tokenizer.mask_id, tokenizer.vocab_size, sample.rng)


@dataclass(frozen=True)
class MaskedPatches(Feature):
    """`masked_patches`: blocks of patches to hide."""

    requires = (Pictures(),)

    def read(self, sample: Sample) -> Row:
        return {"masked_patches": mask_patches(sample.vision.grid, sample.rng)}


@dataclass(frozen=True)
class SignWords(Feature):
    """The arrays `sign_*`, which are the fields of the model's `Signs`."""

    stage = Stage.OBJECTS

    def read(self, sample: Sample) -> Row:
        return sign_arrays(sample.sign_slots)


@dataclass(frozen=True)
class AnswerScores(Feature):
    """`answer_scores`: how right each of the model's answers is, from 0 to 1.

    A model that reads signs also has a score for each slot of the picture's words.
    """

    requires = (Questions(),)

    def read(self, sample: Sample) -> Row:
        classes = sample.context.answer_classes
        scores = np.zeros(len(sample.context.model.answers), np.float32)
        earned = answer_scores(sample.record.questions[sample.text_number].answers)
        for answer, score in earned.items():
            if answer in classes:
                scores[classes[answer]] = score
        of_signs = [earned.get(normalise(x.word), 0) if x.word else 0 for x in sample.sign_slots]
        return {"answer_scores": np.concatenate([scores, of_signs], dtype=np.float32)}


@dataclass(frozen=True)
class Label(Feature):
    """`label`: whether an NLVR2 sentence is true."""

    def read(self, sample: Sample) -> Row:
        if sample.record.label < 0:
            raise UserError(f"{sample} has no label to train on.")
        return {"label": np.array(sample.record.label, np.int32)}


@dataclass(frozen=True)
class Column(Feature):
    """A column that `vlmo prepare table --columns` kept, as `batch[name]`.

    With `classes` it is the int32 index of the cell's text among them, and -1 for an empty cell.
    Without, it is the cell as a float32 number, and NaN for an empty cell.
    """

    name: str
    classes: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))  # so that a list equals a tuple

    def read(self, sample: Sample) -> Row:
        cell = sample.record.columns[self.name][sample.text_number].strip()
        try:
            return {self.name: self._parse(cell)}
        except ValueError:
            wanted = f"one of the {len(self.classes)} classes" if self.classes else "a number"
            raise UserError(
                f"{sample} has {cell[:SHOWN_CHARACTERS]!r} in the column {self.name!r}, which is "
                f"not {wanted}."
            ) from None

    def _parse(self, cell: str) -> np.ndarray:
        if self.classes:
            return np.array(self.classes.index(cell) if cell else -1, np.int32)
        return np.array(float(cell) if cell else np.nan, np.float32)

    def lacking(self, split: Split) -> str:
        if self.name in split.columns:
            return ""
        return f"column {self.name!r}, which `vlmo prepare table --columns={self.name}` keeps"

    def example(self, record: Record) -> Record:
        cell = self.classes[0] if self.classes else "0"
        return replace(record, columns={**record.columns, self.name: (cell,)})
