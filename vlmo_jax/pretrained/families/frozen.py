"""Frozen-in-Time's checkpoints, whose layout is also OA-Trans's."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pretrained.families import bert, timm_vit, vit
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.table import Table, stacked_attention, under

MARK = "video_model.temporal_embed"
TEMPERATURE = 0.05  # a file does not tell it

TIME = {"norm": "norm3"} | stacked_attention("timeattn.qkv", "timeattn.proj")
TABLE: Table = {
    **timm_vit.TABLE,
    **under("stack/layer_{n}/time_", "blocks.{n}.", TIME),
    "stack/times": "temporal_embed",
    "vision_projection": "vid_proj.0",
    "text_projection": "txt_proj.1",
}


def convert(file: Importer, sizes: Mapping[str, Any]) -> ModelConfig:
    """`sizes` is the config.json beside the file, which only other head widths need."""
    _, frames, _ = file.shape(MARK)
    file.rename(r"^(video|text)_model\.", "")
    file.table |= TABLE
    file.weights["itc_log_scale"] = np.array(-math.log(TEMPERATURE), np.float32)
    projection: dict[str, Any] = {"projection": file.shape("vid_proj.0.weight")[0]}
    projection["projection_bias"] = True

    vision = timm_vit.read_sizes(file, sizes.get("video", {}).get("heads"))
    stack = replace(vision.stack, time_layers=vision.stack.layers, frames=frames)
    vision = replace(vision, stack=stack, **projection, **vit.CENTRE_CROP)

    mlp_width, width = file.shape("transformer.layer.0.ffn.lin1.weight")
    text_sizes = {
        "dim": width,
        "hidden_dim": mlp_width,
        "n_layers": file.count(r"\.sa_layer_norm\.weight"),
        "n_heads": sizes.get("text", {}).get("heads", timm_vit.usual_heads(width)),
    }
    text = bert.distilbert(file, text_sizes)
    return ModelConfig(vision, replace(text, projection_relu=True, **projection), dual_encoder=True)
