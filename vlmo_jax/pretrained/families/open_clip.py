"""open_clip's config, and its plain models: two of its own transformers, as in CLIP."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.tokens import LANGUAGE, VISION
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.pretrained import cleaning
from vlmo_jax.pretrained.families import clip
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import read_json
from vlmo_jax.pretrained.table import (
    Convolution,
    Table,
    Transposed,
    expert,
    stacked_attention,
    under,
)
from vlmo_jax.pretrained.tokenizer_options import tokenizer_beside

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors", "open_clip_pytorch_model.bin"
MARK = r"^visual\."
TOKENIZERS = {49408: "openai/clip-vit-base-patch32"}  # open_clip keeps this one in its own package

# The values that a config's keys may have, where None is any. Any other key has to be off.
Options = Mapping[str, tuple[Any, ...] | None]
TOWER_KEYS = "width", "layers", "mlp_ratio", "ls_init_value", "output_tokens"
VISION_KEYS = "head_width", "image_size", "patch_size", "patch_dropout", "no_ln_pre"
TEXT_KEYS = "heads", "context_length", "vocab_size"
OPTIONS: Options = {
    **dict.fromkeys(["embed_dim", "quick_gelu", "custom_text"]),
    **dict.fromkeys(["init_logit_scale", "init_logit_bias"]),
    **dict.fromkeys(f"vision.{key}" for key in (*TOWER_KEYS, *VISION_KEYS)),
    **dict.fromkeys(f"text.{key}" for key in (*TOWER_KEYS, *TEXT_KEYS)),
    **dict.fromkeys(f"pictures.{key}" for key in ("mean", "std", "size", "fill_color")),
    "vision.pool_type": ("tok",),
    "vision.pos_embed_type": ("learnable",),
    "text.pool_type": ("argmax",),
    "text.proj_type": ("linear",),
    "pictures.interpolation": ("bicubic", "bilinear"),
    "pictures.resize_mode": ("shortest", "squash"),
    "pictures.mode": ("RGB",),
}
TIMM_OPTIONS: Options = {  # of a vision tower from timm that pools by attention
    **dict.fromkeys(["vision.timm_model_name", "vision.timm_model_kwargs"]),
    **dict.fromkeys(["vision.timm_model_pretrained", "vision.timm_drop_path"]),
    "vision.timm_pool": ("map",),
}
TIMM_SIZES = {"img_size", "patch_size", "embed_dim", "depth", "mlp_ratio"}  # the tensors show these


def _block(modality: str) -> Table:
    return {
        "attention_norm": "ln_1",
        **stacked_attention("attn.in_proj_{kind}", "attn.out_proj"),
        "attention_scale": "ls_1.gamma",
        **expert(modality, "ln_2", "mlp.c_fc", "mlp.c_proj"),
        "expert_scale": "ls_2.gamma",
    }


VISION_TABLE: Table = {
    "patch_embedding/patch": Convolution("conv1"),
    "patch_embedding/class_token": "class_embedding",
    "patch_embedding/positions": "positional_embedding",
    "patch_embedding/norm": "ln_pre",
    **under("stack/layer_{n}/", "transformer.resblocks.{n}.", _block(VISION)),
    "stack/norm": "ln_post",
    "vision_projection/kernel": Transposed("proj"),
}
TEXT_TABLE: Table = {
    "word_embedding/words": "token_embedding.weight",
    "word_embedding/positions": "positional_embedding",
    **under("text_stack/layer_{n}/", "transformer.resblocks.{n}.", _block(LANGUAGE)),
    "text_stack/norm": "ln_final",
}
HEADS: Table = {"itc_log_scale": "logit_scale", "itc_bias": "logit_bias"}


class Config(NamedTuple):
    """The parts of `open_clip_config.json`, and where it lies."""

    model: dict[str, Any]
    vision: dict[str, Any]
    text: dict[str, Any]
    pictures: dict[str, Any]
    folder: Path


def clip_tokenizer(config: Config, text: TextConfig) -> Tokenizer | None:
    tokenizer = tokenizer_beside(config.folder, text, TOKENIZERS)
    return tokenizer and tokenizer.starting_with(cleaning.lower())


class Family(NamedTuple):
    """The open_clip models that have one kind of vision tower."""

    timm_names: str  # the pattern of its `timm_model_name`
    read: Callable[[Importer, Config], ModelConfig]
    options: Options  # beside OPTIONS, or in place of those
    tokenizer: Callable[[Config, TextConfig], Tokenizer | None] = clip_tokenizer


def read_config(folder: Path, families: Iterable[Family]) -> tuple[Config, Family]:
    """The file of a hub repository, or one of open_clip's `model_configs` under that name."""
    path = folder / CONFIG
    if not path.exists():
        raise UserError(
            f"open_clip's weights do not say how many heads or which activation they have. Copy "
            f"the model's JSON file from open_clip's model_configs folder to {path}."
        )
    content = read_json(path)
    model = dict(content.get("model_cfg", content))
    vision, text = model.pop("vision_cfg", {}), model.pop("text_cfg", {})
    pictures = model.pop("preprocess_cfg", content.get("preprocess_cfg", {}))
    config, name = Config(model, vision, text, pictures, folder), vision.get("timm_model_name")
    family = next((each for each in families if re.fullmatch(each.timm_names, name or "")), PLAIN)
    if others := _unsupported(config, {**OPTIONS, **family.options}):
        raise UserError(
            f"{path} describes an open_clip model with {', '.join(others[:3])}. vlmo-jax reads "
            "its plain ViT models, such as ViT-B-32 and ViT-H-14; its SigLIPs of a fixed "
            "resolution, such as timm/ViT-B-16-SigLIP; and Perception Encoder's Core models, such "
            "as timm/PE-Core-B-16."
        )
    return config, family


def _unsupported(config: Config, options: Options) -> list[str]:
    others = ["a ResNet"] if isinstance(config.vision.get("layers"), list) else []
    if isinstance(size := config.vision.get("image_size"), list):
        others.append(f"image_size={size}")
    sections = {"": config.model, "vision.": config.vision, "text.": config.text}
    for prefix, section in (sections | {"pictures.": config.pictures}).items():
        for key, value in section.items():
            allowed = options.get(prefix + key, ())
            if value and allowed is not None and value not in allowed:
                others.append(key if isinstance(value, dict) else f"{key}={value}")
    return others


def read(file: Importer, config: Config) -> ModelConfig:
    file.table |= under("", "visual.", VISION_TABLE)
    width, _, patch, _ = file.shape("visual.conv1.weight")
    heads = width // config.vision.get("head_width", 64)
    vision = VisionConfig(
        _stack(file, config, config.vision, heads, "visual."),
        config.vision.get("image_size", 224),
        patch,
        patch_bias=False,
        embedding_norm=not config.vision.get("no_ln_pre"),
        projection=file.shape("visual.proj")[1],
        **preprocessing(config),
    )
    return pair(file, vision, text_tower(file, config))


def preprocessing(config: Config) -> dict[str, Any]:
    """The fields of a VisionConfig that say how a picture becomes the model's input."""
    pictures = clip.PICTURES | config.pictures
    return {
        "mean": tuple(pictures["mean"]),
        "std": tuple(pictures["std"]),
        "resampling": pictures.get("interpolation", "bicubic"),
        "crop": 0.0 if pictures.get("resize_mode") == "squash" else 1.0,
        "crop_to_even": True,  # as torchvision does
    }


def timm_trunk(file: Importer, config: Config, **usual: Any) -> dict[str, Any]:
    """Gives the vision tower's tensors timm's names, and returns the arguments it was built with.

    The config may change those that are `usual` for its model, and no others.
    """
    if not config.pictures:  # a run that started from released weights did not use the defaults
        raise UserError(
            f"{config.folder / CONFIG} has no preprocess_cfg, so it does not say how pictures were "
            "prepared. Copy the file of that name from the hub repository of the model that "
            "training started from."
        )
    changes = config.vision.get("timm_model_kwargs") or {}
    if others := sorted(changes.keys() - usual.keys() - TIMM_SIZES):
        raise UserError(
            f"{file.origin} changes {', '.join(others)} in timm's "
            f"{config.vision['timm_model_name']}. This variant is not supported."
        )
    file.rename(r"^visual\.trunk\.", "")
    return usual | changes


def text_tower(file: Importer, config: Config) -> TextConfig:
    file.rename(r"^text\.", "")  # with `custom_text`
    file.drop(r"^attn_mask$")
    file.table |= TEXT_TABLE
    if has_bias := "text_projection.bias" in file:  # it is then a layer, and else a matrix
        file.table["text_projection"] = "text_projection"
    else:
        file.table["text_projection/kernel"] = Transposed("text_projection")
    projected = config.text.get("proj_type") != "none"
    stack = _stack(file, config, config.text, config.text.get("heads", 8), "")
    return TextConfig(
        replace(stack, causal=True),
        vocab_size=file.shape("token_embedding.weight")[0],
        length=file.shape("positional_embedding")[0],
        projection=config.model.get("embed_dim", 0) if projected else 0,
        projection_bias=has_bias,
        **clip.TEXT_FIELDS,
    )


def pair(file: Importer, vision: VisionConfig, text: TextConfig) -> ModelConfig:
    file.table |= HEADS
    return ModelConfig(vision, text, dual_encoder=True, logit_bias="logit_bias" in file)


def _stack(
    file: Importer, config: Config, tower: dict[str, Any], heads: int, prefix: str
) -> StackConfig:
    mlp_width, width = file.shape(f"{prefix}transformer.resblocks.0.mlp.c_fc.weight")
    return StackConfig(
        width,
        tower.get("layers", 12),
        heads,
        mlp_width,
        norm_eps=1e-5,
        activation="quick_gelu" if config.model.get("quick_gelu") else "gelu",
        layer_scale=tower.get("ls_init_value") or 0.0,
    )


PLAIN = Family("", read, {})
