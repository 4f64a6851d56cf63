"""A folder's tokenizer as transformers runs it, which is more than its tokenizer.json says."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.tokenizer import Tokenizer, explained_tokenizer, imported_tokenizer
from vlmo_jax.pretrained import sentence_encoder, vocabularies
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
SIGLIP_PAD = "</s>"  # though its vocabulary has a <pad>, and the model reads its padding
SIGLIP_HUB_PUNCTUATION = r"""[!"\#\$%\&'\(\)\*\+,\-\.:;=\?@\[\\\]\^_`\{\|\}\~]"""


def folder_tokenizer(settings: Settings, length: int) -> Tokenizer | None:
    folder = settings.folder_with(WHOLE, *vocabularies.FILES)
    options, model_type = settings.tokenizer, settings.model["model_type"]
    # Such as "bert", for the class BertTokenizerFast. Where none is named, it is the model's.
    family = re.sub("Tokenizer(Fast)?$|-", "", options.get("tokenizer_class") or model_type).lower()
    roles = {role: _content(options.get(f"{role}_token")) for role in ROLES}
    with explained_tokenizer(folder):
        inner = _read(folder, family, options)
        if not inner:
            return None
        pad_token = roles["pad"]
        if model_type == "siglip" and not pad_token and not inner.padding:  # SigLIP 2 states it
            pad_token = SIGLIP_PAD
        tokenizer = imported_tokenizer(inner, length, pad_token, roles.values())

    if family in REBUILT_STEPS:
        tokenizer = _with_options(tokenizer, options, *REBUILT_STEPS[family])
    if family == "siglip":
        tokenizer = without_punctuation(tokenizer)
    if sentence_encoder.strips(settings):
        tokenizer = tokenizer.starting_with(normalizers.Strip())
    # SigLIP 2 learned on lower case, which its tokenizer.json does not say. Some other families
    # state a `do_lower_case` that transformers never applies.
    siglip = model_type == "siglip" and options.get("do_lower_case", True)
    return tokenizer.lowercasing() if siglip or sentence_encoder.lowercases(settings) else tokenizer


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


def _read(folder: Path, family: str, options: dict[str, Any]) -> tokenizers.Tokenizer | None:
    if (folder / WHOLE).exists():
        return tokenizers.Tokenizer.from_str((folder / WHOLE).read_text("utf-8"))
    present = [file for file in vocabularies.FILES if (folder / file).exists()]
    if not present:
        return None
    if family not in vocabularies.READERS or vocabularies.READERS[family][0] not in present:
        raise UserError(
            f"{folder} has a {present[0]} for a tokenizer of the kind {family!r}, which vlmo-jax "
            f"reads only from a {WHOLE}."
        )
    inner = vocabularies.READERS[family][1](folder)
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
