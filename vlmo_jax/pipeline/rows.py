"""How a sample becomes a row of a batch."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import CLIP_FRAMES, sample_indices
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.pipeline.answers import answer_scores, normalise
from vlmo_jax.pipeline.augment import Augmentation, View, evaluation_view, random_view
from vlmo_jax.pipeline.masking import mask_patches, mask_words
from vlmo_jax.pipeline.objects import (
    ObjectOptions,
    blanked,
    choose_anchor,
    choose_objects,
    touched_patches,
)
from vlmo_jax.pipeline.record import NO_LABEL, Record
from vlmo_jax.pipeline.samples import DUAL_TERMS, OBJECT_TERMS, Samples
from vlmo_jax.pipeline.scene_text import encode_words
from vlmo_jax.pipeline.tokenizer import Tokenizer

Row = dict[str, np.ndarray]


@dataclass(frozen=True)
class RowMaker:
    model: ModelConfig
    tokenizer: Tokenizer | None
    augmentation: Augmentation | None
    frames: int = CLIP_FRAMES
    objects: ObjectOptions = field(default_factory=ObjectOptions)

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {normalise(answer): index for index, answer in enumerate(self.model.answers)}

    @cached_property
    def _ocr_tokenizer(self) -> Tokenizer:
        assert self.tokenizer and self.model.scene_text
        return self.tokenizer.with_length(self.model.scene_text.encoder.length)

    def __call__(self, samples: Samples, index: int, rng: np.random.Generator) -> Row:
        record, item = samples[index]
        row, tags = self._visual(samples, record, rng) if samples.frames == 1 else ({}, [])
        if samples.frames == 2:
            row = self._pair(record, rng)
        if samples.field:
            questions = samples.field == "questions"
            text = record.questions[item].text if questions else record.captions[item]
            if "tag" in samples.terms:
                row |= self._tags(text, tags)
            if self.objects.tags == "in_caption":
                text = " ".join([text, *tags])
            row |= self._text(text, "mlm" in samples.terms, rng)
        if self.model.scene_text and DUAL_TERMS.intersection(samples.terms):
            inputs = encode_words(record.scene_text, self._ocr_tokenizer)
            row |= {f"ocr_{name}": x for name, x in zip(SceneText._fields, inputs, strict=True)}
        if "mim" in samples.terms:
            row["masked_patches"] = mask_patches(self.model.vision_side.grid, rng)
        if "vqa" in samples.terms:
            row["answer_scores"] = np.zeros(len(self.model.answers), np.float32)
            for answer, score in answer_scores(record.questions[item].answers).items():
                if answer in self._classes:
                    row["answer_scores"][self._classes[answer]] = score
        if "nlvr2" in samples.terms:
            if record.label == NO_LABEL:
                raise UserError(f"{samples.split.name}: {record.id!r} has no label to train on.")
            row["label"] = np.array(record.label, np.int32)
        return row

    def _pair(self, record: Record, rng: np.random.Generator) -> Row:
        images = [open_picture(frame) for frame in record.frames[:2]]
        pixels = [self._view(image, rng).show(image, self.model.vision_side) for image in images]
        return {"frames": np.stack(pixels)}

    def _visual(
        self, samples: Samples, record: Record, rng: np.random.Generator
    ) -> tuple[Row, list[str]]:
        """A picture or a clip, all in one view; its anchor if that is needed; and the tags."""
        vision, options, total = self.model.vision_side, self.objects, len(record.frames)
        count = self.frames if samples.clips else 1
        sampled = sample_indices(total, count, rng) if total > 1 else [0]
        images = [open_picture(record.frames[index]) for index in sampled]
        view = self._view(images[0], rng)
        row = {
            "frames": np.stack([view.show(image, vision) for image in images]),
            "picture_id": _content_id(b"".join(record.frames)),
        }
        if not (OBJECT_TERMS.intersection(samples.terms) or options.change_main_streams):
            return row, []

        anchor = choose_anchor(record.objects, sampled, options.shift, rng)
        objects = choose_objects(
            (o for o in record.objects if o.frame == anchor), view, options, rng
        )
        row["objects_found"] = np.array(bool(objects))
        if "mask" in samples.terms or options.visual == "anchor":
            keep = touched_patches([each.box for each in objects], vision.grid)
            keep |= not keep.any()  # with no object nothing is masked
            # RandAugment's turns and shears would move pixels out from under their boxes.
            pixels = replace(view, operations=()).show(open_picture(record.frames[anchor]), vision)
            masked = blanked(pixels, keep)[None]
            if "mask" in samples.terms:
                row |= {"anchor": masked, "anchor_patches": keep.ravel()}
            if options.visual == "anchor":
                row["frames"] = masked
        return row, [each.tag for each in objects]

    def _view(self, image: Image.Image, rng: np.random.Generator) -> View:
        if self.augmentation:
            return random_view(image.size, self.augmentation, rng)
        return evaluation_view(image.size, self.model.vision_side)

    def _tags(self, caption: str, tags: list[str]) -> Row:
        assert self.tokenizer
        before = [caption] if self.objects.tags == "after_caption" else []
        encoded = self.tokenizer(" ".join(before + tags))
        return {
            "tag_tokens": encoded.tokens,
            "tag_lengths": np.array(encoded.length),
            "tag_words": np.array([word is not None for word in encoded.words]),
            "tag_id": _content_id(" ".join(before + sorted(tags)).encode()),
        }

    def _text(self, text: str, mask: bool, rng: np.random.Generator) -> Row:
        assert self.tokenizer
        encoded = self.tokenizer(text)
        row = {
            "tokens": encoded.tokens,
            "lengths": np.array(encoded.length),
            "text_id": _content_id(encoded.tokens.tobytes()),
        }
        if mask:
            assert self.tokenizer.mask_id is not None
            row |= mask_words(encoded, self.tokenizer.mask_id, self.tokenizer.vocab_size, rng)
        return row


def _content_id(content: bytes) -> np.ndarray:
    """Equal for equal content, even across datasets."""
    return np.array(zlib.crc32(content), np.uint32)
