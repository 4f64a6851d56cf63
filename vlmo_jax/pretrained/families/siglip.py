"""transformers' SigLIP, and SigLIP 2 at a fixed resolution: whole, or the vision tower alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, TextConfig, VisionConfig
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible
from vlmo_jax.pretrained.families import clip
from vlmo_jax.pretrained.family import (
    Export,
    Family,
    read_stack,
    write_stack,
    write_text,
    write_vision,
)
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing
from vlmo_jax.pretrained.table import Padded, Table, expert, stacked_attention, under

DEFAULTS = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
VISION_FIELDS: dict[str, Any] = {"class_token": False, "pooling": "attention"}
TEXT_FIELDS: dict[str, Any] = clip.TEXT_FIELDS | {"mask_padding": False}

POOL: Table = {
    "probe": Padded("probe", 3),
    **stacked_attention("attention.in_proj_{kind}", "attention.out_proj"),
    **expert("expert", "layernorm", "mlp.fc1", "mlp.fc2"),
}
VISION_TABLE = clip.VISION_TABLE | under("vision_pool/", "head.", POOL)
HEADS: Table = {
    "text_projection": "text_model.head",
    "itc_log_scale": Padded("logit_scale", 1),
    "itc_bias": Padded("logit_bias", 1),
}


def read(file: Importer, settings: Settings) -> ModelConfig:
    return read_pair(file, settings, read_vision(file, settings))


def write(out: Exporter, config: ModelConfig) -> Json:
    vision = VISION_TOWER.write(out, config.vision, "vision_model.")
    text = {"model_type": "siglip_text_model"} | write_text_and_heads(out, config.text_side)
    return {"vision_config": vision, "text_config": text}


def read_vision(file: Importer, settings: Settings) -> VisionConfig:
    check_has_head(file, settings)
    vision = clip.vision_tower(file, settings, DEFAULTS, VISION_TABLE)
    return replace(vision, **VISION_FIELDS, **preprocessing(settings))


def check_has_head(file: Importer, settings: Settings) -> None:
    if not settings.model.get("vision_config", settings.model).get("vision_use_head", True):
        raise UserError(
            f"{file.origin} is a SigLIP tower without its pooling head, so it gives no vector for "
            "a picture. Give the SigLIP model that it was taken from."
        )


def _write_vision(out: Exporter, vision: VisionConfig) -> Json:
    out.move(VISION_TABLE)
    return write_vision(vision, "SigLIP", **VISION_FIELDS) | write_stack(vision.stack, "SigLIP")


def read_pair(file: Importer, settings: Settings, vision: VisionConfig) -> ModelConfig:
    """The text tower and the heads, around a vision tower."""
    text = clip.text_tower(file, read_stack(DEFAULTS | settings.model.get("text_config", {})))
    text = replace(text, **TEXT_FIELDS, projection=vision.stack.width, projection_bias=True)
    file.table |= HEADS
    if "logit_bias" in file and not file.left["logit_bias"].any():  # it learned with a softmax
        file.drop("^logit_bias$")
        return ModelConfig(vision, text, dual_encoder=True)
    return ModelConfig(vision, text, dual_encoder=True, logit_bias=True)


def write_text_and_heads(out: Exporter, text: TextConfig) -> Json:
    """Returns the text tower's config."""
    model = write_text(out, text, "SigLIP", **TEXT_FIELDS) | write_stack(text.stack, "SigLIP")
    if not text.projection_bias:
        raise inexpressible("SigLIP's text projection has a bias, and this one has none")
    if "itc_bias" not in out.left:
        out.tensors["logit_bias"] = np.zeros(1, np.float32)
        out.notes.append(
            "It was trained with a softmax, so `logit_bias` is 0, and the sigmoid of a logit is "
            "not a probability."
        )
    out.move(under("", "text_model.", clip.TEXT_TABLE) | HEADS)
    return model | {"projection_size": text.projection}


def takes_vision(vision: VisionConfig) -> bool:
    return vision.pooling == "attention"


def takes(config: ModelConfig) -> bool:
    vision, stack = config.vision_side, config.text_stack
    return takes_vision(vision) and not (vision.projection or stack.post_norm or stack.causal)


VISION_TOWER = Family(
    "siglip_vision_model",
    read_vision,
    Export("SiglipVisionModel", VisionConfig, takes_vision, _write_vision),
)
FAMILIES = (
    Family(
        "siglip",
        read,
        Export("SiglipModel", ModelConfig, takes, write),
        pad_token="</s>",  # though its vocabulary has a <pad>, and the model reads its padding
        lowercases=True,
    ),
    VISION_TOWER,
)
