"""transformers' BERT (MiniLM is one), RoBERTa, XLM-R and DistilBERT. All are exported as BERT."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import StackConfig, TextConfig
from vlmo_jax.models.tokens import LANGUAGE
from vlmo_jax.pretrained.exporter import Exporter, Json
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_text
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.pretrained.table import Rows, Table, attention, expert, under

STACK: dict[str, Any] = {"post_norm": True, "final_norm": False}
NEARLY_LINEAR = 2.0**-7  # below it, tanh(x) is x to 2 parts in 100,000

WORDS, POSITIONS = "embeddings.word_embeddings.weight", "embeddings.position_embeddings.weight"
SEGMENTS = "embeddings.token_type_embeddings.weight"
EMBEDDINGS: Table = {
    "word_embedding/words": WORDS,
    "word_embedding/positions": Rows(POSITIONS),
    "word_embedding/segment": Rows(SEGMENTS),
    "word_embedding/norm": "embeddings.LayerNorm",
}
BLOCK: Table = {
    "attention_norm": "attention.output.LayerNorm",
    **under("", "attention.", attention("self.query", "self.key", "self.value", "output.dense")),
    **expert(LANGUAGE, "output.LayerNorm", "intermediate.dense", "output.dense"),
}
TABLE = EMBEDDINGS | under("text_stack/layer_{n}/", "encoder.layer.{n}.", BLOCK)

DISTILBERT_BLOCK: Table = {
    "attention_norm": "sa_layer_norm",
    **under("", "attention.", attention("q_lin", "k_lin", "v_lin", "out_lin")),
    **expert(LANGUAGE, "output_layer_norm", "ffn.lin1", "ffn.lin2"),
}
DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}


def read(file: Importer, settings: Settings) -> TextConfig:
    model = settings.model
    if model.get("is_decoder") or model.get("position_embedding_type", "absolute") != "absolute":
        raise UserError(
            f"{file.origin} is a BERT that decodes, or whose positions are not absolute. Only the "
            "plain encoder is supported."
        )
    file.rename(r"^(bert|roberta)\.", "")
    file.rename(r"LayerNorm\.gamma$", "LayerNorm.weight")
    file.rename(r"LayerNorm\.beta$", "LayerNorm.bias")
    file.drop(r"^(cls|lm_head|pooler|classifier|qa_outputs)\.")
    file.table |= TABLE
    return _text(file, model, segment=True)


def read_roberta(file: Importer, settings: Settings) -> TextConfig:
    """RoBERTa and XLM-R are BERT, but count positions from the number after the padding's id."""
    text, first = read(file, settings), settings.model.get("pad_token_id", 1) + 1
    file.table["word_embedding/positions"] = Rows(POSITIONS, first)
    return replace(text, length=text.length - first)


def read_distilbert(file: Importer, settings: Settings) -> TextConfig:
    file.rename(r"^distilbert\.", "")
    file.drop(r"^(vocab_\w+|pre_classifier|classifier|qa_outputs)\.")
    return distilbert(file, settings.model)


def distilbert(file: Importer, model: Mapping[str, Any]) -> TextConfig:
    blocks = under("text_stack/layer_{n}/", "transformer.layer.{n}.", DISTILBERT_BLOCK)
    file.table |= EMBEDDINGS | blocks
    as_bert = {name: model[key] for key, name in DISTILBERT_KEYS.items() if key in model}
    return _text(file, {"num_hidden_layers": 6} | as_bert, segment=False)


def _text(file: Importer, model: Mapping[str, Any], segment: bool) -> TextConfig:
    stack = read_stack(model, **STACK)
    words, length = file.shape(WORDS)[0], file.shape(POSITIONS)[0]
    return TextConfig(stack, words, length, segment=segment, embedding_norm_eps=stack.norm_eps)


def write(out: Exporter, text: TextConfig) -> Json:
    assert text.stack
    fixed = {"embedding_norm_eps": text.stack.norm_eps}
    pooling = "mean" if text.pooling == "mean" else "first"
    model = write_text(out, text, "BERT", ["segment"], **fixed, pooling=pooling)
    model |= write_stack(text.stack, "BERT", **STACK)
    out.move(TABLE)
    out.tensors.setdefault(SEGMENTS, np.zeros((1, text.stack.width), np.float32))
    out.scaling("pooler.dense", text.stack.width, _pooler_factor(out, text.stack))
    return model | {"type_vocab_size": 1}


def _pooler_factor(out: Exporter, stack: StackConfig) -> float:
    """BERT's pooler is tanh(W h) of the first token h, and ours is h. So W = ε I, and this is ε.

    It is small enough that tanh(ε h) = ε h, to NEARLY_LINEAR² / 3, for any h that the last norm
    can give.
    """
    norm = f"encoder.layer.{stack.layers - 1}.output.LayerNorm"
    scale, bias = out.tensors[f"{norm}.weight"], out.tensors[f"{norm}.bias"]
    largest = np.max(abs(scale) * math.sqrt(stack.width) + abs(bias))
    return 2.0 ** math.floor(math.log2(NEARLY_LINEAR / largest))


FAMILIES = (
    Family("bert", read, Export("BertModel", TextConfig, lambda text: text.stack.post_norm, write)),
    Family("distilbert", read_distilbert),
    Family("roberta", read_roberta),
    Family("xlm-roberta", read_roberta),
)
