"""A text tower as one of transformers' models.

Each function moves the weights to names that begin with `prefix`, and returns the config.json.
"""

import math

import numpy as np

from vlmo_jax.exporting.exporter import Exporter, Json, inexpressible, require, stack_settings
from vlmo_jax.exporting.vision_towers import write_clip_blocks
from vlmo_jax.models.config import StackConfig, TextConfig
from vlmo_jax.models.stack import LANGUAGE
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.pretrained import bert

# Written for every family, by the tower or the model around it. A tower has no relative bias.
COMMON = ("stack", "vocab_size", "length", "relative_span", "projection", "projection_bias")
LIKE_CLIP = {"segment": False, "embedding_norm_eps": 0.0, "pooling": "last"}
LEGACY_END_ID = 2  # given this id, transformers' CLIP reads the highest id and not the end token
NEARLY_LINEAR = 2.0**-7  # below it, tanh(x) is x to 2 parts in 100,000


def write_text(out: Exporter, text: TextConfig, tokenizer: Tokenizer, prefix: str) -> Json:
    """All but SigLIP's last layer and BERT's pooler, which depend on the model around them."""
    assert text.stack
    empty = tokenizer("")
    if text.stack.post_norm:
        settings = _bert(out, text, text.stack, prefix)
    elif text.stack.causal:
        settings = _clip(out, text, text.stack, prefix)
        settings["eos_token_id"] = _end_id(tokenizer)
    else:
        settings = _siglip(out, text, text.stack, prefix)
    return {
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": int(empty.tokens[-1]),
        "vocab_size": text.vocab_size,
        "max_position_embeddings": text.length,
        **settings,
    }


def _siglip(out: Exporter, text: TextConfig, stack: StackConfig, prefix: str) -> Json:
    require(text, "SigLIP", COMMON, **LIKE_CLIP, mask_padding=False)
    settings = stack_settings(stack, "SigLIP")
    _clip_body(out, stack, prefix)
    return {"model_type": "siglip_text_model", **settings}


def _clip(out: Exporter, text: TextConfig, stack: StackConfig, prefix: str) -> Json:
    require(text, "CLIP", COMMON, **LIKE_CLIP)
    settings = stack_settings(stack, "CLIP", causal=True)
    _clip_body(out, stack, prefix)
    return {"model_type": "clip_text_model", **settings}


def _end_id(tokenizer: Tokenizer) -> int:
    """We read a text's last token. transformers finds that token by its id."""
    encoded = tokenizer("a")
    last = encoded.length - 1
    if encoded.words[last] is not None or encoded.tokens[last] == LEGACY_END_ID:
        raise inexpressible(
            f"CLIP needs a tokenizer that adds an end token, with an id other than {LEGACY_END_ID}"
        )
    return int(encoded.tokens[last])


def _clip_body(out: Exporter, stack: StackConfig, prefix: str) -> None:
    out.move("word_embedding/words", f"{prefix}embeddings.token_embedding.weight")
    out.move("word_embedding/positions", f"{prefix}embeddings.position_embedding.weight")
    write_clip_blocks(out, "text_stack", prefix, LANGUAGE, stack.layers)
    out.norm("text_stack/norm", f"{prefix}final_layer_norm")


def _bert(out: Exporter, text: TextConfig, stack: StackConfig, prefix: str) -> Json:
    """DistilBERT and RoBERTa too: once imported, they are BERTs with other weights."""
    pooling = "mean" if text.pooling == "mean" else "first"
    written = (*COMMON, "segment")
    require(text, "BERT", written, embedding_norm_eps=stack.norm_eps, pooling=pooling)
    settings = stack_settings(stack, "BERT", post_norm=True, final_norm=False)
    embeddings = f"{prefix}embeddings."
    out.move("word_embedding/words", f"{embeddings}word_embeddings.weight")
    out.move("word_embedding/positions", f"{embeddings}position_embeddings.weight")
    out.norm("word_embedding/norm", f"{embeddings}LayerNorm")
    segment = out.take("word_embedding/segment") if text.segment else np.zeros(stack.width, "f4")
    out.tensors[f"{embeddings}token_type_embeddings.weight"] = segment[None]
    for layer in range(stack.layers):
        out.modules(f"text_stack/layer_{layer}/", f"{prefix}encoder.layer.{layer}.", bert.BLOCK)
    return {"model_type": "bert", **settings, "type_vocab_size": 1}


def write_bert_pooler(out: Exporter, stack: StackConfig, prefix: str) -> float:
    """BERT's pooler is tanh(W h) of the first token h, and ours is h. So W = ε I, and this is ε.

    It is small enough that tanh(ε h) = ε h, to NEARLY_LINEAR² / 3, for any h that the last norm
    can give.
    """
    norm = f"{prefix}encoder.layer.{stack.layers - 1}.output.LayerNorm"
    scale, bias = out.tensors[f"{norm}.weight"], out.tensors[f"{norm}.bias"]
    largest = np.max(abs(scale) * math.sqrt(stack.width) + abs(bias))
    factor = 2.0 ** math.floor(math.log2(NEARLY_LINEAR / largest))
    out.scaling(f"{prefix}pooler.dense", stack.width, factor)
    return factor
