"""transformers' ViT and DINOv2."""

from collections.abc import Mapping, Sequence
from typing import Any

from vlmo_jax.models.config import ModelConfig, VisionConfig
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


def convert(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^vit\.", "")
    model = settings.model
    stack = stack_config(model, 1e-12)
    convert_body(file, stack.layers, BLOCK)
    file.norm("stack/norm", "layernorm")
    file.drop(r"^(classifier|pooler)\.")
    pictures = preprocessing(settings, resampling="bilinear")
    size, patch = model.get("image_size", 224), model.get("patch_size", 16)
    return ModelConfig(VisionConfig(stack, size, patch, **pictures), None)


def convert_dinov2(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^dinov2\.", "")
    model = settings.model
    mlp_width = int(model.get("hidden_size", 768) * model.get("mlp_ratio", 4))
    stack = stack_config(model | {"intermediate_size": mlp_width}, 1e-6, layer_scale=1.0)
    convert_body(file, stack.layers, DINOV2_BLOCK, ("layer_scale1.lambda1", "layer_scale2.lambda1"))
    file.norm("stack/norm", "layernorm")
    file.drop(r"^classifier\.")
    size, patch = model.get("image_size", 224), model.get("patch_size", 14)
    return ModelConfig(
        VisionConfig(stack, size, patch, **preprocessing(settings, **IMAGENET)), None
    )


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
