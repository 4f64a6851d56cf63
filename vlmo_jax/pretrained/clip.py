"""transformers' CLIP and SigLIP, which share their layout: whole, or the vision tower alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.stack import LANGUAGE, VISION
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.settings import Settings, preprocessing, stack_config

ATTENTION = attention("q_proj", "k_proj", "v_proj", "out_proj", within="self_attn.")
CLIP_PICTURES: dict[str, Any] = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
    "crop": 1.0,
}
# What each family's config.json leaves out, where that differs from BERT's.
CLIP = {"hidden_act": "quick_gelu"}
CLIP_TEXT = CLIP | {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
SIGLIP = {"hidden_act": "gelu_pytorch_tanh"}
CLIP_EPS, SIGLIP_EPS = 1e-5, 1e-6
UNPREFIXED = r"^(?=embeddings\.|encoder\.|pre_layrnorm\.|post_layernorm\.|head\.)"


def convert(file: Importer, settings: Settings) -> ModelConfig:
    vision = _clip_vision(file, settings, settings.model.get("vision_config", {}))
    stack = stack_config(CLIP_TEXT | settings.model.get("text_config", {}), CLIP_EPS, causal=True)
    file.linear("text_projection", "text_projection")
    file.weights["itc_log_scale"] = file.take("logit_scale").reshape(())
    return ModelConfig(vision, replace(_text(file, stack), projection=vision.projection), ("itc",))


def convert_siglip(file: Importer, settings: Settings) -> ModelConfig:
    vision = _siglip_vision(file, settings, settings.model.get("vision_config", {}))
    text = _text(file, stack_config(SIGLIP | settings.model.get("text_config", {}), SIGLIP_EPS))
    text = replace(text, mask_padding=False, projection=vision.stack.width, projection_bias=True)
    file.linear("text_projection", "text_model.head")
    file.weights["itc_log_scale"] = file.take("logit_scale").reshape(())
    if "logit_bias" in file and not file.left["logit_bias"].any():  # it learned with a softmax
        file.drop("^logit_bias$")
        return ModelConfig(vision, text, ("itc",))
    file.weights["itc_bias"] = file.take("logit_bias").reshape(())
    return ModelConfig(vision, text, ("itc", "sigmoid"))


def convert_vision(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(UNPREFIXED, "vision_model.")  # transformers 5 saves a lone tower without it
    return ModelConfig(_clip_vision(file, settings, settings.model), None)


def convert_siglip_vision(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(UNPREFIXED, "vision_model.")
    return ModelConfig(_siglip_vision(file, settings, settings.model), None)


def _clip_vision(file: Importer, settings: Settings, model: dict[str, Any]) -> VisionConfig:
    vision = _vision(file, CLIP | model, CLIP_EPS)
    file.vector("patch_embedding/class_token", "vision_model.embeddings.class_embedding")
    file.norm("patch_embedding/norm", "vision_model.pre_layrnorm")  # sic
    if "visual_projection.weight" in file:  # a lone tower may have none
        vision = replace(vision, projection=file.shape("visual_projection.weight")[0])
        file.linear("vision_projection", "visual_projection")
    pictures = preprocessing(settings, **CLIP_PICTURES)
    return replace(vision, patch_bias=False, embedding_norm=True, **pictures)


def _siglip_vision(file: Importer, settings: Settings, model: dict[str, Any]) -> VisionConfig:
    if not model.get("vision_use_head", True):
        raise UserError(
            f"{file.origin} is a SigLIP tower without its pooling head, so it gives no vector for "
            "a picture. Give the SigLIP model that it was taken from."
        )
    vision, head = _vision(file, SIGLIP | model, SIGLIP_EPS), "vision_model.head."
    for kind in ("weight", "bias"):
        file.unstack(f"{head}attention.in_proj_{kind}", *(f"{head}{p}.{kind}" for p in "qkv"))
    names = attention("q", "k", "v", "attention.out_proj")
    file.modules("vision_pool/", head, names | expert("expert", "layernorm", "mlp.fc1", "mlp.fc2"))
    file.vector("vision_pool/probe", f"{head}probe")
    return replace(vision, class_token=False, pooling="attention", **preprocessing(settings))


def _vision(file: Importer, model: Mapping[str, Any], eps: float) -> VisionConfig:
    stack = stack_config(model, eps)
    patch = file.shape("vision_model.embeddings.patch_embedding.weight")[-1]
    file.linear("patch_embedding/patch", "vision_model.embeddings.patch_embedding")
    file.table("patch_embedding/positions", "vision_model.embeddings.position_embedding.weight")
    _blocks(file, stack, "stack", "vision_model", VISION)
    file.norm("stack/norm", "vision_model.post_layernorm")
    return VisionConfig(stack, model.get("image_size", 224), patch)


def _text(file: Importer, stack: StackConfig) -> TextConfig:
    file.table("word_embedding/words", "text_model.embeddings.token_embedding.weight")
    file.table("word_embedding/positions", "text_model.embeddings.position_embedding.weight")
    _blocks(file, stack, "text_stack", "text_model", LANGUAGE)
    file.norm("text_stack/norm", "text_model.final_layer_norm")
    return text_config(file, stack)


def text_config(file: Importer, stack: StackConfig) -> TextConfig:
    """Of a tower whose tables have been moved, and which is read at its last token."""
    return TextConfig(
        stack,
        vocab_size=len(file.weights["word_embedding/words"]),
        length=len(file.weights["word_embedding/positions"]),
        segment=False,
        embedding_norm_eps=0.0,
        pooling="last",
    )


def _blocks(file: Importer, stack: StackConfig, ours: str, theirs: str, name: str) -> None:
    feed_forward = expert(name, "layer_norm2", "mlp.fc1", "mlp.fc2")
    block = {"attention_norm": "layer_norm1"} | ATTENTION | feed_forward
    for layer in range(stack.layers):
        file.modules(f"{ours}/layer_{layer}/", f"{theirs}.encoder.layers.{layer}.", block)
