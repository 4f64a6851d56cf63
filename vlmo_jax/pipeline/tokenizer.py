"""Text to ids of a fixed length, on top of `tokenizers`."""

import json
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Int
from tokenizers import normalizers
from tokenizers.implementations import BertWordPieceTokenizer

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import BLANK
from vlmo_jax.storage.hub import local_or_hub

BERT = "google-bert/bert-base-uncased"
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PAD_TOKENS = "[PAD]", "<pad>", "<|endoftext|>"  # BERT's, RoBERTa's and CLIP's
# The usual tokens that frame, pad or hide a text. A user's words never become one of these.
CONTROL_TOKENS = {
    *SPECIAL_TOKENS,
    *PAD_TOKENS,
    *("<s>", "</s>", "<bos>", "<eos>", "<unk>", "<mask>", "<|startoftext|>"),
}
MAX_CHARACTERS = 100_000  # of a text; far more than any model reads
SPACE_MARKS = "▁Ġ "  # how SentencePiece and byte-level BPE write the space before a word


class Encoded(NamedTuple):
    """A text's padded ids, and how many of them are not padding."""

    tokens: Int[np.ndarray, "length"]
    length: np.int32
    words: list[int | None]  # the word that each token is a piece of; None for special tokens


class Markers(NamedTuple):
    """The ids of the special tokens with which a model writes a text."""

    start: int
    mask: int
    end: int


class Tokenizer:
    """Its JSON is all its state, padding and length included."""

    def __init__(self, state: str, length: int | None = None, pad_token: str | None = None) -> None:
        inner = self._inner = tokenizers.Tokenizer.from_str(state)
        inner.encode_special_tokens = True  # "[SEP]" in a caption is only text
        if length:
            usual = next((t for t in PAD_TOKENS if inner.token_to_id(t) is not None), "[PAD]")
            pad_token = pad_token or (inner.padding or {}).get("pad_token", usual)
            pad_id = inner.token_to_id(pad_token)
            if pad_id is None:
                raise UserError(f"The tokenizer has no {pad_token} token to pad with.")
            inner.enable_truncation(length)
            inner.enable_padding(length=length, pad_id=pad_id, pad_token=pad_token)
        self.vocab_size: int = inner.get_vocab_size()
        mask_id = inner.token_to_id("[MASK]")
        self.mask_id: int = BLANK if mask_id is None else mask_id

    def __call__(self, text: str | list[str]) -> Encoded:
        """Given a list, `words` are indices into it."""
        encoding = self._encode(text)
        length = np.int32(sum(encoding.attention_mask))
        return Encoded(np.array(encoding.ids, np.int32), length, encoding.word_ids)

    def pieces(self, word: str) -> list[int]:
        """The tokens of a word in the middle of a text."""
        encoded = self(f" {word}")
        return [
            int(id) for id, of in zip(encoded.tokens, encoded.words, strict=True) if of is not None
        ]

    def share_cut(self, texts: Sequence[str]) -> float:
        """Of the texts, those that lose words to the length limit."""
        return sum(bool(self._encode(text).overflowing) for text in texts) / len(texts)

    def unreadable(self, text: str) -> bool:
        """Whether half of the text or more is lost, as Chinese is on an English model.

        A character is lost if it becomes the unknown token, is dropped, or is spelt out in bytes
        because no token holds it. Spaces, punctuation and words past the length limit do not count.
        """
        text = text[:MAX_CHARACTERS].encode(errors="replace").decode()  # without lone surrogates
        encoding = self._encode(text)
        if encoding.overflowing:
            text = text[: max(end for _, end in encoding.offsets)]
        known_tokens = np.zeros(len(text), int)  # that hold all or part of each character
        for token, id, (start, end) in zip(
            encoding.tokens, encoding.ids, encoding.offsets, strict=True
        ):
            if token.strip(SPACE_MARKS) and not self._is_unknown(token, id):
                known_tokens[start:end] += 1
        lost = [
            # An accented letter or a Korean syllable may be split into its parts without loss.
            not 1 <= count <= len(unicodedata.normalize("NFKD", character))
            for character, count in zip(text, known_tokens, strict=True)
            if _has_meaning(character)
        ]
        return bool(lost) and 2 * sum(lost) >= len(lost)

    def _is_unknown(self, token: str, id: int) -> bool:
        if isinstance(self._inner.model, tokenizers.models.Unigram):
            return token != self._inner.id_to_token(id)  # it gives the text itself as the token
        return token == self._inner.model.unk_token

    def _encode(self, text: str | list[str]) -> tokenizers.Encoding:
        # `tokenizers` works through all of a text before it cuts it.
        return self._inner.encode(text[:MAX_CHARACTERS], is_pretokenized=isinstance(text, list))

    @cached_property
    def markers(self) -> Markers:
        """One that puts no token before a text starts with BLANK."""
        empty = self("")
        *before, end = empty.tokens[: max(empty.length, 1)].tolist()
        return Markers(before[0] if before else BLANK, self.mask_id, end)

    def check_can_write(self, at_masks: bool) -> None:
        """A MoME writes `at_masks`, and fusion layers do not."""
        empty = self("")
        if at_masks and self.mask_id == BLANK:
            fault = "has no [MASK] token"
        elif at_masks and empty.length != 2:
            fault = "does not put one token before a text and one after it"
        elif not empty.length or (word := self("a")).words[word.length - 1] is not None:
            fault = "puts no token after a text"
        elif self._inner.decoder is None:
            fault = "has no decoder to join its tokens into text"
        else:
            return
        raise UserError(
            f"The tokenizer {fault}, which captioning needs. Start from SigLIP, from a VLMo that "
            "has BERT's tokenizer, or from a vision model with --config.tokenizer=learn."
        )

    def decode(self, tokens: Int[np.ndarray, "length"]) -> str:
        text = self._inner.decode(tokens[tokens != BLANK].tolist())
        return text.replace("</w>", " ").strip()  # CLIP's decoder leaves its ends of words in

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Tokenizer, (self.to_json(),)

    def to_json(self) -> str:
        return self._inner.to_str()

    def with_length(self, length: int) -> "Tokenizer":
        return Tokenizer(self.to_json(), length)

    def lowercasing(self) -> "Tokenizer":
        """One that puts a text in lower case, if this one does not."""
        step = self._inner.normalizer
        if step and step.normalize_str("A") == step.normalize_str("a"):
            return self
        return self.starting_with(normalizers.Lowercase())

    def starting_with(self, step: normalizers.Normalizer) -> "Tokenizer":
        """One that first passes a text through `step`, which is then part of its JSON."""
        inner = tokenizers.Tokenizer.from_str(self.to_json())
        steps = [step, inner.normalizer] if inner.normalizer else [step]
        inner.normalizer = normalizers.Sequence(steps)
        return Tokenizer(inner.to_str())


def _has_meaning(character: str) -> bool:
    """A letter, a digit or a symbol such as an emoji. Many tokenizers drop the rest on purpose."""
    return unicodedata.category(character)[0] in "LNS" and character not in string.punctuation


def read_tokenizer(folder: Path, length: int) -> Tokenizer | None:
    file = folder if folder.is_file() else folder / "tokenizer.json"
    with explained_tokenizer(folder):
        if file.exists():
            inner = tokenizers.Tokenizer.from_str(file.read_text("utf-8"))
            return imported_tokenizer(inner, length)
        if (folder / "vocab.txt").exists():  # older BERTs have only this
            return imported_tokenizer(wordpiece_tokenizer(folder / "vocab.txt"), length)
    return None


def wordpiece_tokenizer(vocabulary: Path) -> tokenizers.Tokenizer:
    """BERT's, which puts a text in lower case."""
    words = vocabulary.read_text("utf-8").removesuffix("\n").split("\n")
    bert = BertWordPieceTokenizer({word: id for id, word in enumerate(words)})
    return tokenizers.Tokenizer.from_str(bert.to_str())


def imported_tokenizer(
    inner: tokenizers.Tokenizer,
    length: int,
    pad_token: str | None = None,
    control_tokens: Iterable[str | None] = (),
) -> Tokenizer:
    """Another library's tokenizer. A word that its model learned, such as <toy>, is one token.

    Such words are often marked as special, and we would spell a special token out.
    """
    padding = (inner.padding or {}).get("pad_token")
    control = {*CONTROL_TOKENS, *control_tokens, *inner.encode("").tokens, padding}
    added = inner.get_added_tokens_decoder().values()
    learned = {token.content for token in added if token.special} - control
    state = inner.to_str()
    if learned:
        fields = json.loads(state)
        for token in fields["added_tokens"]:
            token["special"] &= token["content"] not in learned
        state = json.dumps(fields)
    return Tokenizer(state, length, pad_token)


@contextmanager
def explained_tokenizer(origin: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # `tokenizers` raises a bare Exception
        raise UserError(f"Cannot use the tokenizer at {origin}: {error}") from error


def fetch_tokenizer(name: str, length: int) -> Tokenizer:
    """From a file, a folder or the hub."""
    if tokenizer := read_tokenizer(local_or_hub(name, "tokenizer.json"), length):
        return tokenizer
    raise UserError(f"{name} has no tokenizer.json. Name a model that has one, such as {BERT}.")


def learn_tokenizer(texts: Iterable[str], vocab_size: int, length: int) -> Tokenizer:
    """A lower-casing WordPiece vocabulary, the same on every run."""
    learner, texts = BertWordPieceTokenizer(), list(texts)
    characters = "".join(set("".join(texts)))
    letters = sorted(set(learner.normalizer.normalize_str(characters)) - {" "})
    # The trainer numbers these pieces in hash order, and breaks ties between merges by number.
    pieces = [f"##{letter}" for letter in letters]
    learner.train_from_iterator(
        iter(texts),
        vocab_size,
        limit_alphabet=len(letters),
        special_tokens=[*SPECIAL_TOKENS, *pieces],
        show_progress=False,
    )
    return Tokenizer(BertWordPieceTokenizer(learner.get_vocab()).to_str(), length)
