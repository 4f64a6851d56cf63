"""A folder's tokenizer as transformers runs it, which is more than its tokenizer.json says."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import TextConfig
from vlmo_jax.pipeline.tokenizer import (
    Tokenizer,
    explained_tokenizer,
    fetch_tokenizer,
    imported_tokenizer,
    read_tokenizer,
)
from vlmo_jax.pretrained import sentence_encoder, vocabularies
from vlmo_jax.pretrained.family import Family
from vlmo_jax.pretrained.settings import Settings, read_json

WHOLE, OPTIONS, ADDED_TOKENS = "tokenizer.json", "tokenizer_config.json", "added_tokens.json"
VOCABULARY_FILES = *vocabularies.FILES, "merges.txt", ADDED_TOKENS  # what can stand in for WHOLE

# These classes rebuild a step of tokenizer.json from tokenizer_config.json. Each option is beside
# the field of the step that it sets.
BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
REBUILT_STEPS = {
    "bert": ("normalizer", BERT_OPTIONS),
    "distilbert": ("normalizer", BERT_OPTIONS),
    "roberta": ("pre_tokenizer", {"add_prefix_space": "add_prefix_space"}),
}
ROLES = "bos", "eos", "unk", "sep", "pad", "cls", "mask"
SIGLIP_HUB_PUNCTUATION = r"""[!"\#\$%\&'\(\)\*\+,\-\.:;=\?@\[\\\]\^_`\{\|\}\~]"""


def folder_tokenizer(settings: Settings, length: int, family: Family) -> Tokenizer | None:
    folder, options = settings.folder_with(WHOLE, *vocabularies.FILES), settings.tokenizer
    # Such as "bert", for the class BertTokenizerFast. Where none is named, it is the model's.
    name = options.get("tokenizer_class") or family.model_type
    kind = re.sub("Tokenizer(Fast)?$|-", "", name).lower()
    roles = {role: _content(options.get(f"{role}_token")) for role in ROLES}
    with explained_tokenizer(folder):
        inner = _read(folder, kind, options)
        if not inner:
            return None
        pad_token = roles["pad"] or (None if inner.padding else family.pad_token)
        tokenizer = imported_tokenizer(inner, length, pad_token, roles.values())

    if kind in REBUILT_STEPS:
        tokenizer = _with_options(tokenizer, options, *REBUILT_STEPS[kind])
    if kind == "siglip":
        tokenizer = without_punctuation(tokenizer)
    if sentence_encoder.strips(settings):
        tokenizer = tokenizer.starting_with(normalizers.Strip())
    # Most families state a `do_lower_case` that transformers never applies.
    lowercases = family.lowercases and options.get("do_lower_case", True)
    if lowercases or sentence_encoder.lowercases(settings):
        return tokenizer.lowercasing()
    return tokenizer


def tokenizer_beside(folder: Path, text: TextConfig, usual: dict[int, str]) -> Tokenizer | None:
    """The folder's own, or else the hub's that `usual` names for a vocabulary of this size."""
    tokenizer = read_tokenizer(folder, text.length)
    if not tokenizer and text.vocab_size in usual:
        return fetch_tokenizer(usual[text.vocab_size], text.length)
    return tokenizer


def without_punctuation(tokenizer: Tokenizer) -> Tokenizer:
    """SigLIP learned without any, but the hub's tokenizer.json for it keeps /, < and >.

    Any other tokenizer comes back as it is.
    """
    stored = tokenizer.to_json()
    some, every = json.dumps(SIGLIP_HUB_PUNCTUATION), json.dumps(vocabularies.PUNCTUATION)
    if some not in stored:
        return tokenizer
    inner = tokenizers.Tokenizer.from_str(stored.replace(some, every))
    # It also keeps a last space that its own steps make, as of a zero-width one.
    inner.normalizer = normalizers.Sequence([inner.normalizer, normalizers.Strip()])
    return Tokenizer(inner.to_str())


def _read(folder: Path, kind: str, options: dict[str, Any]) -> tokenizers.Tokenizer | None:
    if (folder / WHOLE).exists():
        return tokenizers.Tokenizer.from_str((folder / WHOLE).read_text("utf-8"))
    present = [file for file in vocabularies.FILES if (folder / file).exists()]
    if not present:
        return None
    if kind not in vocabularies.READERS or vocabularies.READERS[kind][0] not in present:
        raise UserError(
            f"{folder} has a {present[0]} for a tokenizer of the kind {kind!r}, which vlmo-jax "
            f"reads only from a {WHOLE}."
        )
    inner = vocabularies.READERS[kind][1](folder)
    for id, token in sorted(_added_tokens(folder, options).items()):
        (inner.add_special_tokens if token.special else inner.add_tokens)([token])
        if inner.token_to_id(token.content) != id:
            raise ValueError(f"its added token {token.content} does not have the id {id}")
    return inner


def _added_tokens(folder: Path, options: dict[str, Any]) -> dict[int, tokenizers.AddedToken]:
    """By id. Older folders list them in a file of their own."""
    listed = read_json(folder / ADDED_TOKENS)
    described = options.get("added_tokens_decoder", {})
    return {id: tokenizers.AddedToken(content) for content, id in listed.items()} | {
        int(id): tokenizers.AddedToken(**fields) for id, fields in described.items()
    }


def _content(token: str | dict[str, Any] | None) -> str | None:
    return token["content"] if isinstance(token, dict) else token


def _with_options(
    tokenizer: Tokenizer, options: dict[str, Any], step: str, fields: dict[str, str]
) -> Tokenizer:
    stored = json.loads(tokenizer.to_json())
    for option, field in fields.items():
        if option in options and field in (stored[step] or {}):
            stored[step][field] = options[option]
    return Tokenizer(json.dumps(stored))
