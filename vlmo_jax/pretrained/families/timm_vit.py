"""timm's ViT, whose names the three papers' code, BEiT's and open_clip's timm towers all have."""

import math

from vlmo_jax.models.config import StackConfig, VisionConfig
from vlmo_jax.models.tokens import VISION
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.table import (
    Convolution,
    Part,
    Table,
    attention,
    expert,
    stacked_attention,
    under,
)

HEAD_WIDTH = 64  # the usual one, since shapes do not tell

LAYERS = "stack/layer_{n}/", "blocks.{n}."
ATTENTION: Table = {"attention_norm": "norm1", **stacked_attention("attn.qkv", "attn.proj")}
TABLE: Table = {
    "patch_embedding/patch": Convolution("patch_embed.proj"),
    "patch_embedding/class_token": "cls_token",
    "patch_embedding/positions": "pos_embed",
    **under(*LAYERS, ATTENTION | expert(VISION, "norm2", "mlp.fc1", "mlp.fc2")),
    "stack/norm": "norm",
}
LATENT_ATTENTION: Table = {
    "probe": "latent",
    **attention("q", Part("kv", 0, 2), Part("kv", 1, 2), "proj"),
    **expert("expert", "norm", "mlp.fc1", "mlp.fc2"),
}
POOL = under("vision_pool/", "attn_pool.", LATENT_ATTENTION)


def usual_heads(width: int) -> int:
    return max(1, width // HEAD_WIDTH)


def read_sizes(file: Importer, heads: int | None) -> VisionConfig:
    """The tower as far as its shapes tell."""
    width, _, patch, _ = file.shape("patch_embed.proj.weight")
    layers = file.count(r"^blocks\.\d+\.norm1\.weight")
    mlp_width, _ = file.shape("blocks.0.mlp.fc1.weight")
    stack = StackConfig(width, layers, heads or usual_heads(width), mlp_width)
    grid = math.isqrt(file.shape("pos_embed")[1])  # which rounds a class token away
    return VisionConfig(stack, grid * patch, patch)
