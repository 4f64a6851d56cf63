"""BEiT, VLMo's first stage: the authors' `.pth` files, and transformers' folders."""

import math
from dataclasses import replace

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, StackConfig, VisionConfig
from vlmo_jax.models.stack import VISION
from vlmo_jax.pretrained import vit
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing, stack_config
from vlmo_jax.pretrained.vlmo import TABLE, convert_block, convert_vision_embedding


def convert_original(file: Importer) -> ModelConfig:
    width, _, patch, _ = file.shape("patch_embed.proj.weight")
    layers = file.count(r"\.norm1\.weight$")
    mlp_width, _ = file.shape("blocks.0.mlp.fc1.weight")
    layer_scale = 0.1 if "blocks.0.gamma_1" in file else 0.0
    table = _bias_table(file, f"rel_pos_bias.{TABLE}", f"blocks.{{}}.attn.{TABLE}", layers)
    if table is None:
        raise UserError(f"{file.origin} has no relative bias, so it is not a released BEiT.")
    absolute, mean_pooling = "pos_embed" in file, "fc_norm.weight" in file

    convert_vision_embedding(file)
    for layer in range(layers):
        convert_block(file, layer, {VISION: ""})
    file.norm(*(("vision_pool/norm", "fc_norm") if mean_pooling else ("stack/norm", "norm")))
    file.drop(r"^(head\.|lm_head\.|mask_token$)")
    stack = StackConfig(width, layers, table.shape[-1], mlp_width, layer_scale=layer_scale)
    grid = (math.isqrt(len(table) - 3) + 1) // 2
    vision = VisionConfig(stack, grid * patch, patch, absolute, relative_bias=True)
    return _with_pooling(vision, mean_pooling)


def convert(file: Importer, settings: Settings) -> ModelConfig:
    file.rename(r"^beit\.", "")
    model = settings.model
    stack = stack_config(model, 1e-12, layer_scale=model.get("layer_scale_init_value", 0.1))
    shared = f"encoder.relative_position_bias.{TABLE}"
    own = f"encoder.layer.{{}}.attention.attention.relative_position_bias.{TABLE}"
    relative = _bias_table(file, shared, own, stack.layers) is not None
    absolute, mean_pooling = (
        "embeddings.position_embeddings" in file,
        "pooler.layernorm.weight" in file,
    )

    scales = ("lambda_1", "lambda_2") if stack.layer_scale else ()
    vit.convert_body(file, stack.layers, vit.BLOCK, scales)
    if mean_pooling:
        file.norm("vision_pool/norm", "pooler.layernorm")
    else:
        file.norm("stack/norm", "layernorm")
    file.drop(r"^(classifier|lm_head)\.")
    size, patch = model.get("image_size", 224), model.get("patch_size", 16)
    vision = VisionConfig(stack, size, patch, absolute, relative, **preprocessing(settings))
    return _with_pooling(vision, mean_pooling)


def _bias_table(file: Importer, shared: str, own: str, layers: int) -> np.ndarray | None:
    """Pre-training shares one table between the layers; fine-tuning gives each its own."""
    tables = [np.stack([file.take(shared)] * layers, axis=1)] if shared in file else []
    if own.format(0) in file:
        tables.append(np.stack([file.take(own.format(layer)) for layer in range(layers)], axis=1))
    if tables:
        file.weights["relative_bias/image"] = np.sum(tables, axis=0)
    return file.weights.get("relative_bias/image")


def _with_pooling(vision: VisionConfig, mean: bool) -> ModelConfig:
    if mean:
        vision = replace(vision, pooling="mean", stack=replace(vision.stack, final_norm=False))
    return ModelConfig(vision, None)
