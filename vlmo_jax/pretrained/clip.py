"""transformers' CLIP and SigLIP, which share their layout."""

from dataclasses import replace

from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.stack import LANGUAGE, VISION
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.settings import Settings, preprocessing, stack_config

ATTENTION = attention("q_proj", "k_proj", "v_proj", "out_proj", within="self_attn.")
CLIP_PICTURES = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
    "crop": 1.0,
}


def convert(file: Importer, settings: Settings) -> ModelConfig:
    defaults = {"hidden_act": "quick_gelu"}
    text_defaults = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    vision, text = _towers(file, settings, defaults, defaults | text_defaults, eps=1e-5)
    file.vector("patch_embedding/class_token", "vision_model.embeddings.class_embedding")
    file.norm("patch_embedding/norm", "vision_model.pre_layrnorm")  # sic
    file.linear("vision_projection", "visual_projection")
    file.linear("text_projection", "text_projection")
    _, width = file.weights["text_projection/kernel"].shape
    pictures = preprocessing(settings, **CLIP_PICTURES)
    assert text.stack
    return ModelConfig(
        replace(vision, patch_bias=False, embedding_norm=True, projection=width, **pictures),
        replace(text, stack=replace(text.stack, causal=True), projection=width),
        heads=("itc",),
    )


def convert_siglip(file: Importer, settings: Settings) -> ModelConfig:
    defaults = {"hidden_act": "gelu_pytorch_tanh"}
    vision, text = _towers(file, settings, defaults, defaults, eps=1e-6)
    head = "vision_model.head."
    for kind in ("weight", "bias"):
        file.unstack(f"{head}attention.in_proj_{kind}", *(f"{head}{p}.{kind}" for p in "qkv"))
    names = attention("q", "k", "v", "attention.out_proj")
    file.modules("vision_pool/", head, names | expert("expert", "layernorm", "mlp.fc1", "mlp.fc2"))
    file.vector("vision_pool/probe", f"{head}probe")
    file.linear("text_projection", "text_model.head")
    file.weights["itc_bias"] = file.take("logit_bias").reshape(())
    return ModelConfig(
        replace(vision, class_token=False, pooling="attention", **preprocessing(settings)),
        replace(text, mask_padding=False, projection=vision.stack.width, projection_bias=True),
        heads=("itc", "sigmoid"),
    )


def _towers(
    file: Importer, settings: Settings, vision_defaults: dict, text_defaults: dict, eps: float
) -> tuple[VisionConfig, TextConfig]:
    vision = vision_defaults | settings.model.get("vision_config", {})
    text = text_defaults | settings.model.get("text_config", {})
    vision_stack, text_stack = stack_config(vision, eps), stack_config(text, eps)
    patch = file.shape("vision_model.embeddings.patch_embedding.weight")[-1]

    file.linear("patch_embedding/patch", "vision_model.embeddings.patch_embedding")
    file.table("patch_embedding/positions", "vision_model.embeddings.position_embedding.weight")
    _blocks(file, vision_stack, "stack", "vision_model", VISION)
    file.norm("stack/norm", "vision_model.post_layernorm")
    file.table("word_embedding/words", "text_model.embeddings.token_embedding.weight")
    file.table("word_embedding/positions", "text_model.embeddings.position_embedding.weight")
    _blocks(file, text_stack, "text_stack", "text_model", LANGUAGE)
    file.norm("text_stack/norm", "text_model.final_layer_norm")
    file.weights["itc_log_scale"] = file.take("logit_scale").reshape(())

    return VisionConfig(vision_stack, vision.get("image_size", 224), patch), TextConfig(
        text_stack,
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
