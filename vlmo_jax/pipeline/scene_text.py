"""The words in a picture, laid out as the scene-text encoder's input."""

from collections.abc import Sequence

import numpy as np

from vlmo_jax.pipeline.record import WHOLE_PICTURE, Word
from vlmo_jax.pipeline.tokenizer import Tokenizer


def encode_words(words: Sequence[Word], tokenizer: Tokenizer) -> tuple[np.ndarray, ...]:
    """A row of the model's SceneText. Every piece of a word carries the word's box."""
    encoded = tokenizer([word.text for word in words])
    boxes = np.array([WHOLE_PICTURE if i is None else words[i].box for i in encoded.words], "f4")
    boxes[encoded.length :] = 0
    found = any(index is not None for index in encoded.words)
    return encoded.tokens, np.array(encoded.length), boxes, np.array(found)
