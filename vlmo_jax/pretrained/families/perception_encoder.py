"""Perception Encoder's Core models (PE; arXiv 2504.13181) in open_clip's form.

The vision tower is timm's, with rotary and absolute positions, and the text tower is CLIP's.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from einops import rearrange

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, RotaryConfig, VisionConfig
from vlmo_jax.pretrained.families import open_clip, timm_vit
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.table import Part, Shape, Table, under


class Size(NamedTuple):
    """What timm's code says of a model, and its tensors do not."""

    heads: int
    grid: int  # of its training, onto which the rotary positions of any other are stretched
    first_position: int


SIZES = {
    "vit_pe_core_tiny_patch16_384": Size(3, 24, 1),
    "vit_pe_core_small_patch16_384": Size(6, 24, 1),
    "vit_pe_core_base_patch16_224": Size(12, 14, 1),
    "vit_pe_core_large_patch14_336": Size(16, 24, 1),
    "vit_pe_core_gigantic_patch14_448": Size(16, 32, 0),
}
POOL_HEADS, ROTARY_BASE = 8, 10_000.0

TABLE: Table = {
    **timm_vit.TABLE,
    **timm_vit.POOL,
    "patch_embedding/norm": "norm_pre",
    "vision_projection": "head",
}


@dataclass(frozen=True)
class Turned(Part):
    """The query or the key. timm turns neighbouring channels together, and has columns first.

    Both get the same new order, which so changes no score.
    """

    heads: int

    def read(self, tensor: np.ndarray, shape: Shape) -> np.ndarray:
        pattern = "(head side n pair) ... -> head pair side n ..."
        channels = rearrange(super().read(tensor, shape), pattern, head=self.heads, side=2, pair=2)
        return rearrange(channels[:, :, ::-1], "head pair side n ... -> (head pair side n) ...")


def read(file: Importer, config: open_clip.Config) -> ModelConfig:
    if not config.vision.get("timm_pool") or config.vision.get("timm_proj", "linear"):
        raise UserError(
            f"{config.folder / open_clip.CONFIG} lacks Perception Encoder's timm_pool=map and "
            "timm_proj=null, so its vision tower has another head. This variant is not supported."
        )
    text = open_clip.text_tower(file, config)
    return open_clip.pair(file, _vision(file, config), text)


def _vision(file: Importer, config: open_clip.Config) -> VisionConfig:
    size = SIZES[config.vision["timm_model_name"]]
    heads = open_clip.timm_trunk(file, config, num_heads=size.heads)["num_heads"]
    turned = {"query": Turned("qkv", 0, 3, heads), "key": Turned("qkv", 1, 3, heads)}
    file.table |= TABLE | under("stack/layer_{n}/attention/", "blocks.{n}.attn.", turned)
    vision = timm_vit.read_sizes(file, heads)
    return replace(
        vision,
        stack=replace(vision.stack, norm_eps=1e-5, key_bias=True),
        image_size=config.vision.get("image_size", 224),
        class_token="cls_token" in file,
        patch_bias=False,
        embedding_norm=True,
        rotary=RotaryConfig(ROTARY_BASE, span=size.grid, shift=size.first_position),
        pooling="attention",
        pool_heads=POOL_HEADS,
        pool_mlp_width=file.shape("attn_pool.mlp.fc1.weight")[0],
        projection=file.shape("head.weight")[0],
        projection_bias=True,
        **open_clip.preprocessing(config),
    )


FAMILY = open_clip.Family("|".join(SIZES), read, open_clip.TIMM_OPTIONS)
