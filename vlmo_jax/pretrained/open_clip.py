"""open_clip's ViT models: those whose two towers are open_clip's own transformer, as in CLIP."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.stack import LANGUAGE, VISION
from vlmo_jax.pretrained.clip import CLIP_EPS, CLIP_PICTURES, text_config
from vlmo_jax.pretrained.importer import Importer, attention, expert
from vlmo_jax.pretrained.settings import read_json

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors", "open_clip_pytorch_model.bin"
MARK = r"^visual\."
TOKENIZERS = {49408: "openai/clip-vit-base-patch32"}  # open_clip keeps this one in its own package

# The keys of a config that may have any value. Any other has to be off, or as in PLAIN.
MODEL_KEYS = {"embed_dim", "quick_gelu", "custom_text", "init_logit_scale", "init_logit_bias"}
TOWER_KEYS = {"width", "layers", "mlp_ratio", "ls_init_value", "output_tokens"}
VISION_KEYS = TOWER_KEYS | {"head_width", "image_size", "patch_size", "patch_dropout", "no_ln_pre"}
TEXT_KEYS = TOWER_KEYS | {"heads", "context_length", "vocab_size"}
PLAIN = {
    "pool_type": ("tok", "argmax"),
    "pos_embed_type": ("learnable",),
    "proj_type": ("linear",),
    "interpolation": ("bicubic", "bilinear"),
    "resize_mode": ("shortest", "squash"),
    "mode": ("RGB",),
}


class Config(NamedTuple):
    """The parts of `open_clip_config.json`."""

    model: dict[str, Any]
    vision: dict[str, Any]
    text: dict[str, Any]
    pictures: dict[str, Any]


def read_config(folder: Path) -> Config:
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
    others = [
        *_unsupported(model, MODEL_KEYS),
        *_unsupported(vision, VISION_KEYS),
        *_unsupported(text, TEXT_KEYS),
        *_unsupported(pictures, {"mean", "std", "size", "fill_color"}),
    ]
    if isinstance(vision.get("layers"), list):
        others.insert(0, "a ResNet")
    if isinstance(size := vision.get("image_size"), list):
        others.append(f"image_size={size}")
    if others:
        raise UserError(
            f"{path} describes an open_clip model with {', '.join(others[:3])}. vlmo-jax reads "
            "its plain ViT models, such as ViT-B-32 and ViT-H-14, and SigLIP in transformers' "
            "form, such as google/siglip2-base-patch16-224."
        )
    return Config(model, vision, text, pictures)


def _unsupported(section: dict[str, Any], free: set[str]) -> list[str]:
    return [
        key if isinstance(value, dict) else f"{key}={value}"
        for key, value in section.items()
        if key not in free and value and value not in PLAIN.get(key, ())
    ]


def convert(file: Importer, folder: Path) -> ModelConfig:
    config = read_config(folder)
    file.rename(r"^text\.", "")  # with `custom_text`
    file.drop(r"^attn_mask$")
    vision, text = _vision(file, config), _text(file, config)
    file.weights["itc_log_scale"] = file.take("logit_scale").reshape(())
    if "logit_bias" not in file:
        return ModelConfig(vision, text, ("itc",))
    file.weights["itc_bias"] = file.take("logit_bias").reshape(())
    return ModelConfig(vision, text, ("itc", "sigmoid"))


def _vision(file: Importer, config: Config) -> VisionConfig:
    width, _, patch, _ = file.shape("visual.conv1.weight")
    heads = width // config.vision.get("head_width", 64)
    stack = _stack(file, config, config.vision, heads, "visual.transformer", VISION)
    file.linear("patch_embedding/patch", "visual.conv1")
    file.vector("patch_embedding/class_token", "visual.class_embedding")
    file.table("patch_embedding/positions", "visual.positional_embedding")
    embedding_norm = not config.vision.get("no_ln_pre")
    if embedding_norm:
        file.norm("patch_embedding/norm", "visual.ln_pre")
    file.norm("stack/norm", "visual.ln_post")
    file.table("vision_projection/kernel", "visual.proj")
    pictures = CLIP_PICTURES | config.pictures
    return VisionConfig(
        stack,
        config.vision.get("image_size", 224),
        patch,
        patch_bias=False,
        embedding_norm=embedding_norm,
        projection=file.weights["vision_projection/kernel"].shape[1],
        mean=tuple(pictures["mean"]),
        std=tuple(pictures["std"]),
        resampling=pictures.get("interpolation", "bicubic"),
        crop=0.0 if pictures.get("resize_mode") == "squash" else 1.0,
        crop_to_even=True,  # as torchvision does
    )


def _text(file: Importer, config: Config) -> TextConfig:
    stack = _stack(file, config, config.text, config.text.get("heads", 8), "transformer", LANGUAGE)
    file.table("word_embedding/words", "token_embedding.weight")
    file.table("word_embedding/positions", "positional_embedding")
    file.norm("text_stack/norm", "ln_final")
    file.table("text_projection/kernel", "text_projection")
    text = text_config(file, replace(stack, causal=True))
    return replace(text, projection=file.weights["text_projection/kernel"].shape[1])


def _stack(
    file: Importer, config: Config, tower: dict[str, Any], heads: int, theirs: str, modality: str
) -> StackConfig:
    mlp_width, width = file.shape(f"{theirs}.resblocks.0.mlp.c_fc.weight")
    stack = StackConfig(
        width,
        tower.get("layers", 12),
        heads,
        mlp_width,
        norm_eps=CLIP_EPS,
        activation="quick_gelu" if config.model.get("quick_gelu") else "gelu",
        layer_scale=tower.get("ls_init_value") or 0.0,
    )
    names = {
        "attention_norm": "ln_1",
        **attention("q", "k", "v", "attn.out_proj"),
        **expert(modality, "ln_2", "mlp.c_fc", "mlp.c_proj"),
    }
    ours = "stack" if modality == VISION else "text_stack"
    for layer in range(stack.layers):
        target, block = f"{ours}/layer_{layer}/", f"{theirs}.resblocks.{layer}."
        for kind in ("weight", "bias"):
            file.unstack(f"{block}attn.in_proj_{kind}", *(f"{block}{p}.{kind}" for p in "qkv"))
        file.modules(target, block, names)
        if stack.layer_scale:
            file.vector(f"{target}attention_scale", f"{block}ls_1.gamma")
            file.vector(f"{target}expert_scale", f"{block}ls_2.gamma")
    return stack
