"""BEiT, VLMo's first stage: transformers' folders, and the authors' `.pth` files."""

import math
from dataclasses import replace

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, StackConfig, VisionConfig
from vlmo_jax.pretrained.exporter import Exporter, Json
from vlmo_jax.pretrained.families import timm_vit, vit
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_vision
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing
from vlmo_jax.pretrained.table import Table, under

MARK = "patch_embed.proj.weight"  # of the authors' files
BIAS = "relative_position_bias_table"
LAYERS_BIAS = "encoder.layer.{n}.attention.attention.relative_position_bias." + BIAS

BLOCK: Table = {  # where it differs from ViT's
    "attention/key/bias": None,
    "attention_scale": "lambda_1",
    "expert_scale": "lambda_2",
}
TABLE = vit.TABLE | under(*vit.LAYERS, BLOCK) | {"vision_pool/norm": "pooler.layernorm"}

AUTHORS_BLOCK: Table = {  # where it differs from timm's
    "attention/query/bias": "attn.q_bias",
    "attention/value/bias": "attn.v_bias",
    "attention_scale": "gamma_1",
    "expert_scale": "gamma_2",
}
AUTHORS_TABLE = timm_vit.TABLE | under(*timm_vit.LAYERS, AUTHORS_BLOCK)


def read(file: Importer, settings: Settings) -> VisionConfig:
    file.rename(r"^beit\.", "")
    file.drop(r"^(classifier\.|lm_head\.|embeddings\.mask_token$)")
    file.table |= TABLE
    model = settings.model
    stack = read_stack(model, layer_scale=model.get("layer_scale_init_value", 0.1))
    bias = _read_bias(file, f"encoder.relative_position_bias.{BIAS}", LAYERS_BIAS, stack.layers)
    vision = VisionConfig(
        stack,
        model.get("image_size", 224),
        model.get("patch_size", 16),
        absolute_positions="embeddings.position_embeddings" in file,
        relative_bias=bias is not None,
        **preprocessing(settings),
    )
    return _averaging(vision) if "pooler.layernorm.weight" in file else vision


def write(out: Exporter, vision: VisionConfig) -> Json:
    stack, mean = vision.stack, vision.pooling == "mean"
    out.move(TABLE)
    if vision.relative_bias:
        tables = out.left.pop("relative_bias/image")
        out.tensors |= {LAYERS_BIAS.format(n=n): tables[:, n] for n in range(stack.layers)}
    written = "absolute_positions", "relative_bias"
    return {
        **write_vision(vision, "BEiT", written, pooling="mean" if mean else "first"),
        **write_stack(stack, "BEiT", ["layer_scale"], final_norm=not mean),
        "layer_scale_init_value": stack.layer_scale,
        "use_absolute_position_embeddings": vision.absolute_positions,
        "use_relative_position_bias": vision.relative_bias,
        "use_mean_pooling": mean,
    }


def read_authors(file: Importer) -> ModelConfig:
    file.drop(r"^(head\.|lm_head\.|mask_token$)")
    file.table |= AUTHORS_TABLE | {"vision_pool/norm": "fc_norm"}
    width, _, patch, _ = file.shape(MARK)
    layers = file.count(r"\.norm1\.weight$")
    mlp_width, _ = file.shape("blocks.0.mlp.fc1.weight")
    layer_scale = 0.1 if "blocks.0.gamma_1" in file else 0.0
    bias = _read_bias(file, f"rel_pos_bias.{BIAS}", "blocks.{n}.attn." + BIAS, layers)
    if bias is None:
        raise UserError(f"{file.origin} has no relative bias, so it is not a released BEiT.")
    stack = StackConfig(width, layers, bias.shape[-1], mlp_width, layer_scale=layer_scale)
    grid = (math.isqrt(len(bias) - 3) + 1) // 2
    vision = VisionConfig(stack, grid * patch, patch, "pos_embed" in file, relative_bias=True)
    return ModelConfig(_averaging(vision) if "fc_norm.weight" in file else vision, None)


def _read_bias(file: Importer, shared: str, own: str, layers: int) -> np.ndarray | None:
    """Pre-training shares one table between the layers; fine-tuning gives each its own."""
    tables = [np.stack([file.take(shared)] * layers, axis=1)] if shared in file else []
    if own.format(n=0) in file:
        tables.append(np.stack([file.take(own.format(n=n)) for n in range(layers)], axis=1))
    if tables:
        file.weights["relative_bias/image"] = np.sum(tables, axis=0)
    return file.weights.get("relative_bias/image")


def _averaging(vision: VisionConfig) -> VisionConfig:
    return replace(vision, pooling="mean", stack=replace(vision.stack, final_norm=False))


def takes(vision: VisionConfig) -> bool:
    return vision.relative_bias or vision.pooling == "mean"


FAMILIES = (Family("beit", read, Export("BeitModel", VisionConfig, takes, write)),)
