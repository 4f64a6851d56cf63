"""The words in a picture, laid out as the scene-text encoder's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlmo_jax.models.config import SceneTextConfig
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.pipeline.feature import Feature, Row
from vlmo_jax.pipeline.record import WHOLE_PICTURE, Word
from vlmo_jax.pipeline.sample import Sample
from vlmo_jax.pipeline.tokenizer import Tokenizer

SHORTEST_WORD = 3  # in late fusion. What OCR imagines in grass or fur is mostly one character.


@dataclass(frozen=True)
class SceneTextWords(Feature):
    """The words in the picture and their boxes, as the arrays `ocr_*`."""

    def read(self, sample: Sample) -> Row:
        tokenizer, config = sample.context.scene_text_tokenizer, sample.context.model.scene_text
        assert config
        arrays = encode_words(sample.record.scene_text, tokenizer, config)
        return {f"ocr_{name}": x for name, x in zip(SceneText._fields, arrays, strict=True)}


def encode_words(
    words: Sequence[Word], tokenizer: Tokenizer, config: SceneTextConfig
) -> tuple[np.ndarray, ...]:
    """A row of the model's SceneText."""
    if config.late:
        return _as_a_caption(words, tokenizer, config.prompt)
    return _piece_by_piece(words, tokenizer)


def _piece_by_piece(words: Sequence[Word], tokenizer: Tokenizer) -> tuple[np.ndarray, ...]:
    """The paper's input: the words in OCR's order, each piece with its word's box."""
    encoded = tokenizer([word.text for word in words])
    boxes = np.array([WHOLE_PICTURE if i is None else words[i].box for i in encoded.words], "f4")
    boxes[encoded.length :] = 0
    found = any(index is not None for index in encoded.words)
    return encoded.tokens, np.array(encoded.length), boxes, np.array(found)


def _as_a_caption(
    words: Sequence[Word], tokenizer: Tokenizer, prompt: str
) -> tuple[np.ndarray, ...]:
    """The prompt and then the words, with one box for each word."""
    words = _prominent(words)
    encoded = tokenizer(" ".join([*prompt.split(), *(word.text for word in words)]))
    boxes = np.zeros((len(encoded.tokens), 4), np.float32)
    for row, word in enumerate(words[: len(boxes)]):
        boxes[row] = word.box if any(word.box) else WHOLE_PICTURE  # zeros would mean no word
    return encoded.tokens, np.array(encoded.length), boxes, np.array(bool(words))


def _prominent(words: Sequence[Word]) -> list[Word]:
    """Each word once, the tallest first: people quote those, and a text's start weighs most."""
    kept: dict[str, Word] = {}
    for text, box in sorted(words, key=_height, reverse=True):
        for part in text.split():  # some OCR files give whole lines
            if len(part) >= SHORTEST_WORD and any(map(str.isalnum, part)):
                kept.setdefault(part.lower(), Word(part, box))
    return list(kept.values())


def _height(word: Word) -> float:
    _, top, _, bottom = word.box
    return bottom - top
