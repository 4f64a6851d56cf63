"""transformers' BERT (MiniLM is one), RoBERTa, XLM-R and DistilBERT."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, TextConfig
from vlmo_jax.models.stack import LANGUAGE
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.settings import Settings, stack_config

BLOCK = {
    "attention_norm": "attention.output.LayerNorm",
    **attention("self.query", "self.key", "self.value", "output.dense", within="attention."),
    **expert(LANGUAGE, "output.LayerNorm", "intermediate.dense", "output.dense"),
}
DISTILBERT_BLOCK = {
    "attention_norm": "sa_layer_norm",
    **attention("q_lin", "k_lin", "v_lin", "out_lin", within="attention."),
    **expert(LANGUAGE, "output_layer_norm", "ffn.lin1", "ffn.lin2"),
}


def convert(file: Importer, settings: Settings) -> ModelConfig:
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
    segments = file.take("embeddings.token_type_embeddings.weight")
    file.weights["word_embedding/segment"] = segments[0]
    return ModelConfig(None, _convert(file, model, "encoder", BLOCK))


def convert_roberta(file: Importer, settings: Settings) -> ModelConfig:
    """RoBERTa and XLM-R are BERT, but count positions from the number after the padding's id."""
    text = convert(file, settings).text_side
    first = settings.model.get("pad_token_id", 1) + 1
    file.weights["word_embedding/positions"] = file.weights["word_embedding/positions"][first:]
    return ModelConfig(None, replace(text, length=text.length - first))


def convert_distilbert(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^distilbert\.", "")
    file.drop(r"^(vocab_\w+|pre_classifier|classifier|qa_outputs)\.")
    return ModelConfig(None, distilbert(file, settings.model))


def distilbert(file: Importer, model: Mapping[str, Any]) -> TextConfig:
    as_bert = {
        "hidden_size": model.get("dim", 768),
        "num_hidden_layers": model.get("n_layers", 6),
        "num_attention_heads": model.get("n_heads", 12),
        "intermediate_size": model.get("hidden_dim", 3072),
        "hidden_act": model.get("activation", "gelu"),
    }
    return _convert(file, as_bert, "transformer", DISTILBERT_BLOCK)


def _convert(
    file: Importer, model: Mapping[str, Any], body: str, block: dict[str, str]
) -> TextConfig:
    stack = stack_config(model, 1e-12, post_norm=True, final_norm=False)
    file.table("word_embedding/words", "embeddings.word_embeddings.weight")
    file.table("word_embedding/positions", "embeddings.position_embeddings.weight")
    file.norm("word_embedding/norm", "embeddings.LayerNorm")
    for layer in range(stack.layers):
        file.modules(f"text_stack/layer_{layer}/", f"{body}.layer.{layer}.", block)
    return TextConfig(
        stack,
        vocab_size=len(file.weights["word_embedding/words"]),
        length=len(file.weights["word_embedding/positions"]),
        segment="word_embedding/segment" in file.weights,
        embedding_norm_eps=stack.norm_eps,
    )
