"""The released ViSTA `.pdparams` file."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.models.config import ModelConfig, SceneTextConfig, StackConfig, TextConfig
from vlmo_jax.models.tokens import LANGUAGE
from vlmo_jax.pretrained.families import bert, timm_vit, vit
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.table import Table, attention, expert, under

MARK = "image_cls.backbone.fusion_token"
CAPTION_LENGTH, OCR_LENGTH = 40, 30  # a file's shapes do not tell these

BERT_BLOCK: Table = {
    "attention_norm": "norm1",
    **under("", "self_attn.", attention("q_proj", "k_proj", "v_proj", "out_proj")),
    **expert(LANGUAGE, "norm2", "linear1", "linear2"),
}
BERT: Table = {
    **bert.EMBEDDINGS,
    "word_embedding/norm": "embeddings.layer_norm",
    **under("text_stack/layer_{n}/", "encoder.layers.{n}.", BERT_BLOCK),
}
SIDE_BLOCK = timm_vit.ATTENTION | expert(LANGUAGE, "norm2", "mlp.fc1", "mlp.fc2")
TABLE: Table = {
    **timm_vit.TABLE,
    **under("", "text_model.", BERT),
    **under("aggregation/", "scene_text_model.", BERT),
    **under("aggregation/side/layer_{n}/", "scene_text_fusion_blocks.{n}.", SIDE_BLOCK),
    "aggregation/boxes": "ocr_pos_projection",
    "aggregation/adapter": "scene_text_feature_embeddings",
    "vision_projection": "image_projection",
    "fusion_projection": "fusion_projection",
    "text_projection": "text_projection",
}


def convert(file: Importer, sizes: Mapping[str, Any]) -> ModelConfig:
    """`sizes` is the config.json beside the file, which only other head widths or lengths need."""
    file.rename(r"^image_cls\.backbone\.", "")
    file.drop(r"\.pooler\.")
    file.table |= TABLE
    for key, tensor in file.left.items():  # Paddle's linear layers are PyTorch's, transposed
        if tensor.ndim == 2 and not key.endswith("type_embeddings.weight") and ".embed" not in key:
            file.left[key] = tensor.T

    projection, _ = file.shape("image_projection.weight")
    vision = timm_vit.read_sizes(file, sizes.get("vision", {}).get("heads"))
    vision = replace(vision, projection=projection, **vit.CENTRE_CROP)
    text = _bert(file, "text", sizes, sizes.get("max_caption_length", CAPTION_LENGTH))
    text = replace(text, projection=projection)
    ocr = _bert(file, "scene_text", sizes, sizes.get("max_ocr_length", OCR_LENGTH))
    layers = file.count(r"^scene_text_fusion_blocks\.\d+\.norm1\.weight")

    # Vectors that are only ever added to each other are stored as their sum.
    image_type, _, fusion_type = file.take("token_type_embeddings.weight")
    file.weights["patch_embedding/positions"] = file.take("pos_embed")[0] + image_type
    fusion_token = file.take("fusion_token") + fusion_type + file.take("fusion_pos_embed")
    file.weights["aggregation/fusion_token"] = fusion_token.ravel()
    file.weights["itc_log_scale"] = np.array(-math.log(0.07), np.float32)  # the file has none
    return ModelConfig(
        vision, text, dual_encoder=True, fusion_vector=True, scene_text=SceneTextConfig(ocr, layers)
    )


def _bert(file: Importer, name: str, sizes: Mapping[str, Any], length: int) -> TextConfig:
    mlp_width, width = file.shape(f"{name}_model.encoder.layers.0.linear1.weight")
    heads = sizes.get(f"{name}_encoder", {}).get("num_attention_heads", timm_vit.usual_heads(width))
    layers = file.count(rf"^{name}_model\.encoder\.layers\.\d+\.norm1\.weight")
    stack = StackConfig(width, layers, heads, mlp_width, norm_eps=1e-12, **bert.STACK)
    return TextConfig(stack, file.shape(f"{name}_model.{bert.WORDS}")[0], length)
