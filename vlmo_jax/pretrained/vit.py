"""transformers' ViT, and DINOv2 with or without registers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.models.config import ModelConfig, StackConfig, VisionConfig
from vlmo_jax.models.stack import VISION
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.settings import Settings, preprocessing, stack_config

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CENTRE_CROP: dict[str, Any] = dict(IMAGENET, resampling="bilinear", crop=1.0, crop_to_even=True)
ATTENTION = attention(
    "attention.query", "attention.key", "attention.value", "output.dense", within="attention."
)
BLOCK = {
    "attention_norm": "layernorm_before",
    **ATTENTION,
    **expert(VISION, "layernorm_after", "intermediate.dense", "output.dense"),
}
DINOV2_BLOCK = {
    "attention_norm": "norm1",
    **ATTENTION,
    **expert(VISION, "norm2", "mlp.fc1", "mlp.fc2"),
}
DINOV2_SWIGLU_BLOCK = {
    **DINOV2_BLOCK,
    **expert(VISION, "norm2", "mlp.up", "mlp.weights_out"),
    f"{VISION}/gate": "mlp.gate",
}
REGISTERS = "embeddings.register_tokens"


def convert(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^vit\.", "")
    model = settings.model
    stack = stack_config(model, 1e-12)
    convert_body(file, stack.layers, BLOCK)
    if not model.get("qkv_bias", True):
        _zero_attention_biases(file, stack)
    file.norm("stack/norm", "layernorm")
    file.drop(r"^(classifier|pooler)\.")
    pictures = preprocessing(settings, resampling="bilinear")
    size, patch = model.get("image_size", 224), model.get("patch_size", 16)
    return ModelConfig(VisionConfig(stack, size, patch, **pictures), None)


def convert_dinov2(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^dinov2(_with_registers)?\.", "")
    model = settings.model
    patch = file.shape("embeddings.patch_embeddings.projection.weight")[-1]
    stack, block = stack_config(model, 1e-6, layer_scale=1.0), DINOV2_BLOCK
    if model.get("use_swiglu_ffn"):
        stack, block = replace(stack, activation="swiglu"), DINOV2_SWIGLU_BLOCK
        for layer in range(stack.layers):
            mlp = f"encoder.layer.{layer}.mlp."
            for kind in ("weight", "bias"):
                file.unstack(f"{mlp}weights_in.{kind}", f"{mlp}gate.{kind}", f"{mlp}up.{kind}")
    convert_body(file, stack.layers, block, ("layer_scale1.lambda1", "layer_scale2.lambda1"))
    if not model.get("qkv_bias", True):
        _zero_attention_biases(file, stack)
    file.norm("stack/norm", "layernorm")
    file.drop(r"^classifier\.")
    mlp_width, _ = file.weights[f"stack/layer_0/{VISION}/down/kernel"].shape

    registers = file.shape(REGISTERS)[1] if REGISTERS in file else 0
    if registers:
        file.table("patch_embedding/registers", REGISTERS)
    vision = VisionConfig(
        replace(stack, mlp_width=mlp_width),
        model.get("image_size", 224),
        patch,
        registers=registers,
        **preprocessing(settings, **IMAGENET),
    )
    return ModelConfig(vision, None)


def convert_body(
    file: Importer, layers: int, block: Mapping[str, str], scales: Sequence[str] = ()
) -> None:
    file.linear("patch_embedding/patch", "embeddings.patch_embeddings.projection")
    file.vector("patch_embedding/class_token", "embeddings.cls_token")
    if "embeddings.position_embeddings" in file:
        file.table("patch_embedding/positions", "embeddings.position_embeddings")
    file.drop(r"^embeddings\.mask_token$")
    for layer in range(layers):
        ours, theirs = f"stack/layer_{layer}/", f"encoder.layer.{layer}."
        file.modules(ours, theirs, block)
        for name, source in zip(["attention_scale", "expert_scale"], scales, strict=False):
            file.vector(ours + name, theirs + source)


def _zero_attention_biases(file: Importer, stack: StackConfig) -> None:
    """Our queries and values always have a bias, and one of zeros is the same as none."""
    for layer in range(stack.layers):
        for name in ("query", "value"):
            path = f"stack/layer_{layer}/attention/{name}/bias"
            file.weights[path] = np.zeros(stack.width, np.float32)
