"""transformers' CLIP: whole, or a tower alone. SigLIP shares most of its layout."""

from dataclasses import replace
from typing import Any

from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.tokens import LANGUAGE, VISION
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible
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
from vlmo_jax.pretrained.table import Convolution, Table, attention, expert, under

# What a config.json leaves out, where that differs from BERT's.
DEFAULTS = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
TEXT_DEFAULTS = DEFAULTS | {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
PICTURES: dict[str, Any] = {
    "mean": (0.48145466, 0.4578275, 0.40821073),
    "std": (0.26862954, 0.26130258, 0.27577711),
    "crop": 1.0,
}
VISION_FIELDS: dict[str, Any] = {"patch_bias": False, "embedding_norm": True}
TEXT_FIELDS: dict[str, Any] = {"segment": False, "embedding_norm_eps": 0.0, "pooling": "last"}
LEGACY_END_ID = 2  # given this id, transformers' CLIP reads the highest id and not the end token
UNPREFIXED = r"^(?=embeddings\.|encoder\.|pre_layrnorm\.|post_layernorm\.|head\.)"


def _block(modality: str) -> Table:
    return {
        "attention_norm": "layer_norm1",
        **under("", "self_attn.", attention("q_proj", "k_proj", "v_proj", "out_proj")),
        **expert(modality, "layer_norm2", "mlp.fc1", "mlp.fc2"),
    }


VISION_TABLE: Table = {
    "patch_embedding/patch": Convolution("embeddings.patch_embedding"),
    "patch_embedding/class_token": "embeddings.class_embedding",
    "patch_embedding/positions": "embeddings.position_embedding.weight",
    "patch_embedding/norm": "pre_layrnorm",  # sic
    **under("stack/layer_{n}/", "encoder.layers.{n}.", _block(VISION)),
    "stack/norm": "post_layernorm",
}
TEXT_TABLE: Table = {
    "word_embedding/words": "embeddings.token_embedding.weight",
    "word_embedding/positions": "embeddings.position_embedding.weight",
    **under("text_stack/layer_{n}/", "encoder.layers.{n}.", _block(LANGUAGE)),
    "text_stack/norm": "final_layer_norm",
}
HEADS: Table = {
    "vision_projection": "visual_projection",
    "text_projection": "text_projection",
    "itc_log_scale": "logit_scale",
}


def read(file: Importer, settings: Settings) -> ModelConfig:
    vision = read_vision(file, settings)
    stack = read_stack(TEXT_DEFAULTS | settings.model.get("text_config", {}), causal=True)
    text = replace(text_tower(file, stack), projection=vision.projection)
    return ModelConfig(vision, text, dual_encoder=True)


def write(out: Exporter, config: ModelConfig) -> Json:
    width = {"projection_dim": config.embedding_width}  # also for the ...WithProjection classes
    vision = VISION_TOWER.write(out, config.vision, "vision_model.")
    text = TEXT_TOWER.write(out, config.text, "text_model.")
    write_heads(out, config)
    return {"vision_config": vision | width, "text_config": text | width, **width}


def read_vision(file: Importer, settings: Settings) -> VisionConfig:
    vision = vision_tower(file, settings, DEFAULTS, VISION_TABLE)
    file.table |= HEADS
    if "visual_projection.weight" in file:  # a lone tower may have none
        vision = replace(vision, projection=file.shape("visual_projection.weight")[0])
    return replace(vision, **VISION_FIELDS, **preprocessing(settings, **PICTURES))


def _write_vision(out: Exporter, vision: VisionConfig) -> Json:
    out.move(VISION_TABLE)
    return write_vision(vision, "CLIP", **VISION_FIELDS) | write_stack(vision.stack, "CLIP")


def _write_text(out: Exporter, text: TextConfig) -> Json:
    out.move(TEXT_TABLE)
    model = write_text(out, text, "CLIP", **TEXT_FIELDS)
    return model | write_stack(text.stack, "CLIP", causal=True) | {"eos_token_id": _end_id(out)}


def _end_id(out: Exporter) -> int:
    """We read a text's last token. transformers finds that token by its id."""
    assert out.tokenizer
    encoded = out.tokenizer("a")
    last = encoded.length - 1
    if encoded.words[last] is not None or encoded.tokens[last] == LEGACY_END_ID:
        raise inexpressible(
            f"CLIP needs a tokenizer that adds an end token, with an id other than {LEGACY_END_ID}"
        )
    return int(encoded.tokens[last])


def write_heads(out: Exporter, config: ModelConfig) -> None:
    """The two linear layers and the temperature, which VisionTextDualEncoderModel has too."""
    vision, text = config.vision_side, config.text_side
    if vision.projection_bias or text.projection_bias:
        raise inexpressible("its projections have a bias, and a pair of towers there has none")
    if not (vision.projection and text.projection):
        raise inexpressible("a pair of towers there has a projection on each side")
    out.move(HEADS)


def vision_tower(file: Importer, settings: Settings, defaults: Json, table: Table) -> VisionConfig:
    file.rename(UNPREFIXED, "vision_model.")  # transformers 5 saves a lone tower without it
    file.table |= under("", "vision_model.", table)
    model = defaults | settings.model.get("vision_config", settings.model)
    patch = file.shape("vision_model.embeddings.patch_embedding.weight")[-1]
    return VisionConfig(read_stack(model), model.get("image_size", 224), patch)


def text_tower(file: Importer, stack: StackConfig) -> TextConfig:
    file.table |= under("", "text_model.", TEXT_TABLE)
    words, _ = file.shape("text_model.embeddings.token_embedding.weight")
    length, _ = file.shape("text_model.embeddings.position_embedding.weight")
    return TextConfig(stack, words, length, **TEXT_FIELDS)


def takes_vision(vision: VisionConfig) -> bool:
    return vision.embedding_norm


def takes(config: ModelConfig) -> bool:
    return takes_vision(config.vision_side) and config.text_stack.causal


VISION_TOWER = Family(
    "clip_vision_model",
    read_vision,
    Export("CLIPVisionModel", VisionConfig, takes_vision, _write_vision),
)
TEXT_TOWER = Family(
    "clip_text_model",
    export=Export("CLIPTextModel", TextConfig, lambda text: text.stack.causal, _write_text),
)
FAMILIES = (
    Family("clip", read, Export("CLIPModel", ModelConfig, takes, write)),
    VISION_TOWER,
    TEXT_TOWER,
)
