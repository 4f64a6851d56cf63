"""A folder's tokenizer as transformers runs it, which is more than its tokenizer.json says."""

import json
import re

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.tokenizer import Tokenizer, read_tokenizer
from vlmo_jax.pretrained import sentence_encoder
from vlmo_jax.pretrained.settings import Settings, read_json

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
SIGLIP_PAD = "</s>"  # though its vocabulary has a <pad>, and the model reads its padding


def folder_tokenizer(settings: Settings, length: int) -> Tokenizer | None:
    folder, family = settings.folder, _tokenizer_family(settings)
    only_words = (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists()
    if only_words and family not in ("bert", "distilbert"):
        raise UserError(
            f"{folder} has a vocab.txt for a tokenizer of the kind {family!r}. vlmo-jax reads that "
            "file only for BERT's tokenizer, and needs a tokenizer.json for any other."
        )
    tokenizer = read_tokenizer(folder, length, _pad_token(settings), settings.lowercase)
    if not tokenizer:
        return None
    if family in REBUILT_STEPS:
        tokenizer = _with_options(tokenizer, settings, *REBUILT_STEPS[family])
    # SigLIP 2 learned on lower case, which its tokenizer.json does not say. Some other families
    # state a `do_lower_case` that transformers never applies.
    siglip = settings.model["model_type"] == "siglip" and settings.lowercase
    return tokenizer.lowercasing() if siglip or sentence_encoder.lowercases(folder) else tokenizer


def _tokenizer_family(settings: Settings) -> str:
    """Such as "bert", for the class BertTokenizerFast. Where none is named, it is the model's."""
    name = settings.tokenizer.get("tokenizer_class") or settings.model["model_type"]
    return re.sub("Tokenizer(Fast)?$", "", name).lower()


def _pad_token(settings: Settings) -> str | None:
    if settings.pad_token or settings.model["model_type"] != "siglip":
        return settings.pad_token
    states_its_own = read_json(settings.folder / "tokenizer.json").get("padding")  # as SigLIP 2's
    return None if states_its_own else SIGLIP_PAD


def _with_options(
    tokenizer: Tokenizer, settings: Settings, step: str, fields: dict[str, str]
) -> Tokenizer:
    stored = json.loads(tokenizer.to_json())
    for option, field in fields.items():
        if option in settings.tokenizer and field in (stored[step] or {}):
            stored[step][field] = settings.tokenizer[option]
    return Tokenizer(json.dumps(stored))
