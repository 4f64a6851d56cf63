"""transformers' ViT."""

from typing import Any

from vlmo_jax.models.config import VisionConfig
from vlmo_jax.models.tokens import VISION
from vlmo_jax.pretrained.exporter import Exporter, Json
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_vision
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing
from vlmo_jax.pretrained.table import Convolution, Padded, Table, attention, expert, under

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CENTRE_CROP: dict[str, Any] = dict(IMAGENET, resampling="bilinear", crop=1.0, crop_to_even=True)
QKV_BIASES = "attention/query", "attention/value"  # we keep none on the keys

LAYERS = "stack/layer_{n}/", "encoder.layer.{n}."
ATTENTION = attention("attention.query", "attention.key", "attention.value", "output.dense")
BLOCK: Table = {
    "attention_norm": "layernorm_before",
    **under("", "attention.", ATTENTION),
    **expert(VISION, "layernorm_after", "intermediate.dense", "output.dense"),
}
TABLE: Table = {
    "patch_embedding/patch": Convolution("embeddings.patch_embeddings.projection"),
    "patch_embedding/class_token": Padded("embeddings.cls_token", 3),
    "patch_embedding/positions": Padded("embeddings.position_embeddings", 3),
    **under(*LAYERS, BLOCK),
    "stack/norm": "layernorm",
}


def read(file: Importer, settings: Settings) -> VisionConfig:
    file.rename(r"^vit\.", "")
    file.drop(r"^(classifier\.|pooler\.|embeddings\.mask_token$)")
    file.table |= TABLE
    model = settings.model
    stack = read_stack(model)
    if not model.get("qkv_bias", True):
        file.absent_biases += QKV_BIASES
    size, patch = model.get("image_size", 224), model.get("patch_size", 16)
    return VisionConfig(stack, size, patch, **preprocessing(settings, resampling="bilinear"))


def write(out: Exporter, vision: VisionConfig) -> Json:
    out.move(TABLE)
    out.scaling("pooler.dense", vision.stack.width)  # ours is the class token as it is
    return write_vision(vision, "ViT") | write_stack(vision.stack, "ViT") | {"pooler_act": "linear"}


FAMILIES = (Family("vit", read, Export("ViTModel", VisionConfig, lambda vision: True, write)),)
