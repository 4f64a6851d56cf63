"""The released ViSTA `.pdparams` file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlmo_jax.models.config import (
    ModelConfig,
    SceneTextConfig,
    StackConfig,
    TextConfig,
    VisionConfig,
)
from vlmo_jax.models.stack import LANGUAGE, VISION
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.vit import CENTRE_CROP

MARK = "image_cls.backbone.fusion_token"
HEAD_WIDTH, CAPTION_LENGTH, OCR_LENGTH = 64, 40, 30  # a file's shapes do not tell these
BERT_BLOCK = {
    "attention_norm": "norm1",
    **attention("q_proj", "k_proj", "v_proj", "out_proj", within="self_attn."),
    **expert(LANGUAGE, "norm2", "linear1", "linear2"),
}


def convert(file: Importer, sizes: Mapping[str, Any]) -> ModelConfig:
    """`sizes` is the config.json beside the file, which only other head widths or lengths need."""
    file.rename(r"^image_cls\.backbone\.", "")
    file.drop(r"\.pooler\.")
    for key, tensor in file.left.items():  # Paddle's linear layers are PyTorch's, transposed
        if tensor.ndim == 2 and not key.endswith("type_embeddings.weight") and ".embed" not in key:
            file.left[key] = tensor.T

    embedding_width, _ = file.shape("image_projection.weight")
    width, _, patch, _ = file.shape("patch_embed.proj.weight")
    stack = StackConfig(
        width,
        layers=file.count(r"^blocks\.\d+\.norm1\.weight"),
        heads=sizes.get("vision", {}).get("heads", max(1, width // HEAD_WIDTH)),
        mlp_width=file.shape("blocks.0.mlp.fc1.weight")[0],
    )
    side = patch * math.isqrt(file.shape("pos_embed")[1] - 1)
    vision = VisionConfig(stack, side, patch, projection=embedding_width, **CENTRE_CROP)
    layers = file.count(r"^scene_text_fusion_blocks\.\d+\.norm1\.weight")
    _blocks(file, "stack", "blocks", stack.layers, VISION)
    _blocks(file, "aggregation/side", "scene_text_fusion_blocks", layers, LANGUAGE)

    # Vectors that are only ever added to each other are stored as their sum.
    image_type, _, fusion_type = file.take("token_type_embeddings.weight")
    file.weights["patch_embedding/positions"] = file.take("pos_embed")[0] + image_type
    fusion_token = file.take("fusion_token") + fusion_type + file.take("fusion_pos_embed")
    file.weights["aggregation/fusion_token"] = fusion_token.ravel()
    file.vector("patch_embedding/class_token", "cls_token")
    names = {
        "patch_embedding/patch": "patch_embed.proj",
        "stack/norm": "norm",
        "aggregation/boxes": "ocr_pos_projection",
        "aggregation/adapter": "scene_text_feature_embeddings",
        "vision_projection": "image_projection",
        "fusion_projection": "fusion_projection",
        "text_projection": "text_projection",
    }
    file.modules("", "", names)
    file.weights["itc_log_scale"] = np.array(-math.log(0.07), np.float32)  # the file has none

    length = sizes.get("max_caption_length", CAPTION_LENGTH)
    text = _bert(file, "", "text", sizes, length, embedding_width)
    ocr = _bert(file, "aggregation/", "scene_text", sizes, sizes.get("max_ocr_length", OCR_LENGTH))
    return ModelConfig(vision, text, ("ftc", "itc"), scene_text=SceneTextConfig(ocr, layers))


def _blocks(file: Importer, ours: str, theirs: str, layers: int, name: str) -> None:
    block = {
        "attention_norm": "norm1",
        **attention("q", "k", "v", "proj", within="attn."),
        **expert(name, "norm2", "mlp.fc1", "mlp.fc2"),
    }
    for layer in range(layers):
        prefix = f"{theirs}.{layer}."
        file.unstack_qkv(f"{prefix}attn.")
        file.modules(f"{ours}/layer_{layer}/", prefix, block)


def _bert(
    file: Importer, ours: str, name: str, sizes: Mapping[str, Any], length: int, projection: int = 0
) -> TextConfig:
    theirs, embedding = f"{name}_model.", f"{ours}word_embedding"
    mlp_width, width = file.shape(f"{theirs}encoder.layers.0.linear1.weight")
    heads = sizes.get(f"{name}_encoder", {}).get("num_attention_heads", max(1, width // HEAD_WIDTH))
    layers = file.count(rf"^{theirs}encoder\.layers\.\d+\.norm1\.weight")
    words, positions, segments = (
        file.take(f"{theirs}embeddings.{table}_embeddings.weight")
        for table in ("word", "position", "token_type")
    )
    tables = {"words": words, "positions": positions[:length], "segment": segments[0]}
    file.weights |= {f"{embedding}/{table}": values for table, values in tables.items()}
    file.norm(f"{embedding}/norm", f"{theirs}embeddings.layer_norm")
    for n in range(layers):
        file.modules(f"{ours}text_stack/layer_{n}/", f"{theirs}encoder.layers.{n}.", BERT_BLOCK)
    stack = StackConfig(
        width, layers, heads, mlp_width, post_norm=True, final_norm=False, norm_eps=1e-12
    )
    return TextConfig(stack, len(words), length, projection=projection)
