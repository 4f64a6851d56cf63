"""A vision tower as one of transformers' models, whose `pooler_output` is our pooled vector.

Each function moves the weights to names that begin with `prefix`, and returns the config.json.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vlmo_jax.exporting.exporter import Exporter, Json, inexpressible, require, stack_settings
from vlmo_jax.models.config import VisionConfig
from vlmo_jax.models.stack import VISION
from vlmo_jax.pretrained import clip, vit
from vlmo_jax.pretrained.importer import attention, expert

# Written for every family: by the tower, the image processor or the model around the tower.
COMMON = (
    *("stack", "image_size", "patch_size"),
    *("mean", "std", "resampling", "crop", "crop_to_even"),
    *("projection", "projection_bias"),
)


def write_vision(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    if vision.pooling == "attention":
        write = _siglip
    elif vision.embedding_norm:
        write = _clip
    elif vision.relative_bias or vision.pooling == "mean":
        write = _beit
    else:
        write = _dinov2 if vision.stack.layer_scale else _vit
    sizes = {"image_size": vision.image_size, "patch_size": vision.patch_size}
    return write(out, vision, prefix) | sizes


def _siglip(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    require(vision, "SigLIP", COMMON, class_token=False, pooling="attention")
    settings = stack_settings(vision.stack, "SigLIP")
    _clip_body(out, vision, prefix)
    head = f"{prefix}head."
    names = attention("q", "k", "v", "attention.out_proj")
    out.modules("vision_pool/", head, names | expert("expert", "layernorm", "mlp.fc1", "mlp.fc2"))
    out.join(f"{head}attention.in_proj_", f"{head}q", f"{head}k", f"{head}v")
    out.move("vision_pool/probe", f"{head}probe", dimensions=3)
    return {"model_type": "siglip_vision_model", **settings}


def _clip(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    require(vision, "CLIP", COMMON, patch_bias=False, embedding_norm=True)
    settings = stack_settings(vision.stack, "CLIP")
    _clip_body(out, vision, prefix)
    out.move("patch_embedding/class_token", f"{prefix}embeddings.class_embedding")
    out.norm("patch_embedding/norm", f"{prefix}pre_layrnorm")  # sic
    return {"model_type": "clip_vision_model", **settings}


def _clip_body(out: Exporter, vision: VisionConfig, prefix: str) -> None:
    embeddings = f"{prefix}embeddings."
    out.convolution("patch_embedding/patch", f"{embeddings}patch_embedding", vision.patch_size)
    out.move("patch_embedding/positions", f"{embeddings}position_embedding.weight")
    write_clip_blocks(out, "stack", prefix, VISION, vision.stack.layers)
    out.norm("stack/norm", f"{prefix}post_layernorm")


def write_clip_blocks(out: Exporter, stack: str, prefix: str, modality: str, layers: int) -> None:
    """Both towers of CLIP and of SigLIP have these."""
    feed_forward = expert(modality, "layer_norm2", "mlp.fc1", "mlp.fc2")
    block = {"attention_norm": "layer_norm1"} | clip.ATTENTION | feed_forward
    for layer in range(layers):
        out.modules(f"{stack}/layer_{layer}/", f"{prefix}encoder.layers.{layer}.", block)


def _vit(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    require(vision, "ViT", COMMON)
    settings = stack_settings(vision.stack, "ViT")
    _vit_body(out, vision, prefix, vit.BLOCK)
    out.norm("stack/norm", f"{prefix}layernorm")
    out.scaling(f"{prefix}pooler.dense", vision.stack.width)  # ours is the class token as it is
    return {"model_type": "vit", **settings, "pooler_act": "linear"}


def _dinov2(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    stack, gated = vision.stack, vision.stack.activation == "swiglu"
    require(vision, "DINOv2", (*COMMON, "registers"))
    # There, SwiGLU is a switch of its own, which leaves the activation unread.
    plain = replace(stack, activation="gelu") if gated else stack
    settings = stack_settings(plain, "DINOv2", ["layer_scale"])
    del settings["intermediate_size"]
    settings |= {"mlp_ratio": _mlp_ratio(stack.width, stack.mlp_width, gated)}

    block = vit.DINOV2_SWIGLU_BLOCK if gated else vit.DINOV2_BLOCK
    _vit_body(out, vision, prefix, block, ("layer_scale1.lambda1", "layer_scale2.lambda1"))
    if gated:
        for layer in range(stack.layers):
            mlp = f"{prefix}encoder.layer.{layer}.mlp."
            out.join(f"{mlp}weights_in.", f"{mlp}gate", f"{mlp}up")
    out.norm("stack/norm", f"{prefix}layernorm")
    out.tensors[f"{prefix}embeddings.mask_token"] = np.zeros((1, stack.width), np.float32)
    if vision.registers:
        out.move("patch_embedding/registers", prefix + vit.REGISTERS, dimensions=3)
        settings["num_register_tokens"] = vision.registers
    model_type = "dinov2_with_registers" if vision.registers else "dinov2"
    return {"model_type": model_type, **settings, "use_swiglu_ffn": gated}


def _mlp_ratio(width: int, mlp_width: int, gated: bool) -> int:
    """DINOv2 states a whole ratio. SwiGLU takes two thirds of it, up to a multiple of 8."""
    for ratio in range(1, 2 * mlp_width // width + 1):
        if mlp_width == ((width * ratio * 2 // 3 + 7) // 8 * 8 if gated else width * ratio):
            return ratio
    raise inexpressible(f"DINOv2 cannot have feed-forward layers of {mlp_width} at width {width}")


def _beit(out: Exporter, vision: VisionConfig, prefix: str) -> Json:
    stack, mean = vision.stack, vision.pooling == "mean"
    written = (*COMMON, "absolute_positions", "relative_bias")
    require(vision, "BEiT", written, pooling="mean" if mean else "first")
    settings = stack_settings(stack, "BEiT", ["layer_scale"], final_norm=not mean)
    _vit_body(out, vision, prefix, vit.BLOCK, ("lambda_1", "lambda_2") if stack.layer_scale else ())
    if mean:
        out.norm("vision_pool/norm", f"{prefix}pooler.layernorm")
    else:
        out.norm("stack/norm", f"{prefix}layernorm")
    tables = out.take("relative_bias/image") if vision.relative_bias else None
    for layer in range(stack.layers):
        inside = f"{prefix}encoder.layer.{layer}.attention.attention."
        del out.tensors[f"{inside}key.bias"]  # BEiT has none either
        if tables is not None:
            name = f"{inside}relative_position_bias.relative_position_bias_table"
            out.tensors[name] = tables[:, layer]
    return {
        "model_type": "beit",
        **settings,
        "layer_scale_init_value": stack.layer_scale,
        "use_absolute_position_embeddings": vision.absolute_positions,
        "use_relative_position_bias": vision.relative_bias,
        "use_mean_pooling": mean,
    }


def _vit_body(
    out: Exporter,
    vision: VisionConfig,
    prefix: str,
    block: Mapping[str, str],
    scales: Sequence[str] = (),
) -> None:
    embeddings = f"{prefix}embeddings."
    patches = f"{embeddings}patch_embeddings.projection"
    out.convolution("patch_embedding/patch", patches, vision.patch_size)
    out.move("patch_embedding/class_token", f"{embeddings}cls_token", dimensions=3)
    if vision.absolute_positions:
        out.move("patch_embedding/positions", f"{embeddings}position_embeddings", dimensions=3)
    for layer in range(vision.stack.layers):
        ours, theirs = f"stack/layer_{layer}/", f"{prefix}encoder.layer.{layer}."
        out.modules(ours, theirs, block)
        for name, target in zip(["attention_scale", "expert_scale"], scales, strict=False):
            out.move(ours + name, theirs + target)
