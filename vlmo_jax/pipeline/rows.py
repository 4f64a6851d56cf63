"""A split's training samples, and how one becomes a row of a batch."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.pipeline.answers import answer_scores, normalise
from vlmo_jax.pipeline.augment import Augmentation, augment
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.masking import mask_patches, mask_words
from vlmo_jax.pipeline.pictures import fit, open_picture
from vlmo_jax.pipeline.record import NO_LABEL, Record
from vlmo_jax.pipeline.scene_text import encode_words
from vlmo_jax.pipeline.tokenizer import Tokenizer

Row = dict[str, np.ndarray]

# The pictures per record, and the field of texts, that each term cannot do without.
TERM_INPUTS = {
    "itc": (1, "captions"),
    "ftc": (1, "captions"),
    "itm": (1, "captions"),
    "mlm": (0, "captions"),
    "mim": (1, ""),
    "vqa": (1, "questions"),
    "nlvr2": (2, "captions"),
}


class Samples:
    """One sample per caption or question, as in the paper; per picture if no term reads text."""

    def __init__(self, split: Split, terms: tuple[str, ...]) -> None:
        self.split = split
        self.terms = tuple(term for term in terms if supports(split, term))
        if not self.terms:
            needs = "; ".join(describe_inputs(term) for term in terms)
            raise UserError(f"{split.name} has nothing for this run's losses: {needs}.")
        self.frames = max(TERM_INPUTS[term][0] for term in self.terms)
        self.field = max(TERM_INPUTS[term][1] for term in self.terms)
        self._ends = np.cumsum(split.counts[self.field] if self.field else np.ones(len(split), int))

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> tuple[Record, int]:
        """A record, and which of its texts is meant."""
        number = int(np.searchsorted(self._ends, index, side="right"))
        return self.split[number], index - (int(self._ends[number - 1]) if number else 0)


def supports(split: Split, term: str) -> bool:
    frames, field = TERM_INPUTS[term]
    return bool(split.counts["frames"].min() >= frames and split.counts[field or "frames"].any())


def describe_inputs(term: str) -> str:
    frames, field = TERM_INPUTS[term]
    pictures = ["", "pictures", "pairs of pictures"][frames]
    return f"{term} needs {' with '.join(filter(None, [pictures, field]))}"


@dataclass(frozen=True)
class RowMaker:
    model: ModelConfig
    tokenizer: Tokenizer | None
    augmentation: Augmentation | None

    @cached_property
    def _classes(self) -> dict[str, int]:
        return {normalise(answer): index for index, answer in enumerate(self.model.answers)}

    @cached_property
    def _ocr_tokenizer(self) -> Tokenizer:
        assert self.tokenizer and self.model.scene_text
        return self.tokenizer.with_length(self.model.scene_text.encoder.length)

    def __call__(self, samples: Samples, index: int, rng: np.random.Generator) -> Row:
        record, item = samples[index]
        row = self._pictures(record.frames[: samples.frames], rng) if samples.frames else {}
        if samples.field:
            questions = samples.field == "questions"
            text = record.questions[item].text if questions else record.captions[item]
            row |= self._text(text, "mlm" in samples.terms, rng)
        if self.model.scene_text and {"itc", "ftc"}.intersection(samples.terms):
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

    def _pictures(self, frames: tuple[bytes, ...], rng: np.random.Generator) -> Row:
        vision, how = self.model.vision_side, self.augmentation
        images = map(open_picture, frames)
        pixels = [augment(each, vision, how, rng) if how else fit(each, vision) for each in images]
        return {"frames": np.stack(pixels), "picture_id": _content_id(frames[0])}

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
