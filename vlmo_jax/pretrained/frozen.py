"""Frozen-in-Time's checkpoints, whose layout is also OA-Trans's."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.models.config import ModelConfig, StackConfig, VisionConfig
from vlmo_jax.models.stack import VISION
from vlmo_jax.pretrained import bert
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.vit import CENTRE_CROP

MARK = "video_model.temporal_embed"
HEAD_WIDTH, TEMPERATURE = 64, 0.05  # a file does not tell these
PROJECTIONS = ("q", "k", "v", "proj")
BLOCK = {
    "time_norm": "norm3",
    **{f"time_{ours}": theirs for ours, theirs in attention(*PROJECTIONS, "timeattn.").items()},
    "attention_norm": "norm1",
    **attention(*PROJECTIONS, "attn."),
    **expert(VISION, "norm2", "mlp.fc1", "mlp.fc2"),
}


def convert(file: Importer, sizes: Mapping[str, Any]) -> ModelConfig:
    """`sizes` is the config.json beside the file, which only other head widths need."""

    def heads(tower: str, width: int) -> int:
        return sizes.get(tower, {}).get("heads", max(1, width // HEAD_WIDTH))

    _, frames, width = file.shape(MARK)
    file.rename(r"^(video|text)_model\.", "")
    layers = file.count(r"^blocks\.\d+\.norm1\.weight")
    mlp_width, _ = file.shape("blocks.0.mlp.fc1.weight")
    stack = StackConfig(width, layers, heads("video", width), mlp_width)
    patch = file.shape("patch_embed.proj.weight")[-1]
    side = patch * math.isqrt(file.shape("pos_embed")[1] - 1)
    projection: dict[str, Any] = {"projection": file.shape("vid_proj.0.weight")[0]}
    projection["projection_bias"] = True
    stack = replace(stack, time_layers=layers, frames=frames)
    vision = VisionConfig(stack, side, patch, **projection, **CENTRE_CROP)

    file.vector("patch_embedding/class_token", "cls_token")
    file.table("patch_embedding/positions", "pos_embed")
    file.table("stack/times", "temporal_embed")
    for layer in range(layers):
        file.unstack_qkv(f"blocks.{layer}.attn.")
        file.unstack_qkv(f"blocks.{layer}.timeattn.")
        file.modules(f"stack/layer_{layer}/", f"blocks.{layer}.", BLOCK)
    names = {
        "patch_embedding/patch": "patch_embed.proj",
        "stack/norm": "norm",
        "vision_projection": "vid_proj.0",
        "text_projection": "txt_proj.1",
    }
    file.modules("", "", names)
    file.weights["itc_log_scale"] = np.array(-math.log(TEMPERATURE), np.float32)

    mlp_width, width = file.shape("transformer.layer.0.ffn.lin1.weight")
    layers = file.count(r"\.sa_layer_norm\.weight")
    text_sizes = {"dim": width, "hidden_dim": mlp_width, "n_layers": layers}
    text = bert.distilbert(file, text_sizes | {"n_heads": heads("text", width)})
    return ModelConfig(vision, replace(text, projection_relu=True, **projection), ("itc",))
