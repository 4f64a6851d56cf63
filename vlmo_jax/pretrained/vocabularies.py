"""The tokenizers that transformers builds from a vocabulary, where there is no tokenizer.json."""

import re
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from vlmo_jax.pipeline.tokenizer import wordpiece_tokenizer

CLIP_START, CLIP_END = "<|startoftext|>", "<|endoftext|>"
CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
PUNCTUATION = f"[{re.escape(string.punctuation)}]"


def _bert(folder: Path) -> Tokenizer:
    return wordpiece_tokenizer(folder / "vocab.txt")


def _clip(folder: Path) -> Tokenizer:
    tokenizer = _byte_pairs(folder, end_of_word_suffix="</w>", unk_token=CLIP_END)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()]
    )
    words = pre_tokenizers.Split(Regex(CLIP_WORDS), behavior="removed", invert=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [words, pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    return _framed(tokenizer, [CLIP_START], CLIP_END)


def _roberta(folder: Path) -> Tokenizer:
    tokenizer = _byte_pairs(folder)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return _framed(tokenizer, ["<s>"], "</s>")


def _siglip(folder: Path) -> Tokenizer:
    model = _read_sentencepiece(folder / "spiece.model")
    pieces = [(each.piece, each.score) for each in model.pieces]
    trained = model.trainer_spec
    tokenizer = Tokenizer(models.Unigram(pieces, trained.unk_id, trained.byte_fallback))
    steps = [
        normalizers.Replace(Regex(PUNCTUATION), ""),
        normalizers.Replace(Regex(r"\s+"), " "),
        *_character_map(model),
        normalizers.Replace(Regex(" {2,}"), " "),
        normalizers.Strip(),
    ]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _framed(tokenizer, [], "</s>")


def _xlm_roberta(folder: Path) -> Tokenizer:
    """fairseq put its own four tokens in place of SentencePiece's three, and <mask> last."""
    model = _read_sentencepiece(folder / "sentencepiece.bpe.model")  # a unigram model all the same
    first = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    pieces = [(each.piece, each.score) for each in model.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram([*first, *pieces, ("<mask>", 0.0)], unk_id=3))
    tokenizer.normalizer = normalizers.Sequence(_character_map(model))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return _framed(tokenizer, ["<s>"], "</s>")


def _byte_pairs(folder: Path, **options: str) -> Tokenizer:
    files = str(folder / "vocab.json"), str(folder / "merges.txt")
    tokenizer = Tokenizer(models.BPE.from_file(*files, **options))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _read_sentencepiece(file: Path) -> Any:
    from sentencepiece import sentencepiece_model_pb2  # protobuf is slow to import

    model = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise ValueError("it is not a unigram model")
    return model


def _character_map(model: Any) -> list[normalizers.Normalizer]:
    table = model.normalizer_spec.precompiled_charsmap
    return [normalizers.Precompiled(table)] if table else []


def _framed(tokenizer: Tokenizer, start: list[str], end: str) -> Tokenizer:
    """It puts these tokens around a text."""
    ids = [(token, tokenizer.token_to_id(token)) for token in (*start, end)]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*start, "$A", end], special_tokens=ids
    )
    return tokenizer


# By the tokenizer's class: the file that marks its vocabulary, and what reads its folder.
READERS: dict[str, tuple[str, Callable[[Path], Tokenizer]]] = {
    "bert": ("vocab.txt", _bert),
    "distilbert": ("vocab.txt", _bert),
    "clip": ("vocab.json", _clip),
    "roberta": ("vocab.json", _roberta),
    "siglip": ("spiece.model", _siglip),
    "xlmroberta": ("sentencepiece.bpe.model", _xlm_roberta),
}
FILES = tuple(dict.fromkeys(file for file, _ in READERS.values()))
