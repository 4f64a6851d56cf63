"""transformers' DINOv3: a ViT with registers, whose only positions are rotary."""

import math
from dataclasses import replace

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import RotaryConfig, StackConfig, VisionConfig
from vlmo_jax.models.tokens import VISION
from vlmo_jax.pretrained.exporter import Exporter, Json
from vlmo_jax.pretrained.families import dinov2, vit
from vlmo_jax.pretrained.families.dinov2 import MASK_TOKEN, REGISTERS
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_vision
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing
from vlmo_jax.pretrained.table import Convolution, Padded, Table, attention, expert, under

# What a config.json leaves out, where that differs from BERT's.
DEFAULTS = {
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": 6,
    "layer_norm_eps": 1e-5,
}
# The layers that always have a bias here, by the key that turns it off there.
OPTIONAL_BIASES = {
    "query_bias": ["attention/query"],
    "value_bias": ["attention/value"],
    "proj_bias": ["attention/out"],
    "mlp_bias": [f"{VISION}/up", f"{VISION}/gate", f"{VISION}/down"],
}

BLOCK: Table = {
    **dinov2.BLOCK,
    **under("", "attention.", attention("q_proj", "k_proj", "v_proj", "o_proj")),
    **expert(VISION, "norm2", "mlp.up_proj", "mlp.down_proj"),
    f"{VISION}/gate": "mlp.gate_proj",
}
TABLE: Table = {
    "patch_embedding/patch": Convolution("embeddings.patch_embeddings"),
    "patch_embedding/class_token": Padded("embeddings.cls_token", 3),
    "patch_embedding/registers": Padded(REGISTERS, 3),
    **under("stack/layer_{n}/", "layer.{n}.", BLOCK),
    "stack/norm": "norm",
}
NO_KEY_BIAS: Table = {"stack/layer_{n}/attention/key/bias": None}


def rotary(base: float) -> RotaryConfig:
    """A patch lies at 2π times its centre, in a picture that reaches from -1 to 1."""
    return RotaryConfig(base, span=4 * math.pi, shift=0.5, start=-2 * math.pi)


def read(file: Importer, settings: Settings) -> VisionConfig:
    model, geometry = settings.model, settings.geometry
    file.rename(r"^model\.", "")  # the layers' name in memory, which a trainer's file keeps
    file.drop(rf"^{MASK_TOKEN}$")
    file.table |= TABLE
    if not (registers := file.shape(REGISTERS)[1]):
        file.take(REGISTERS)
    for key, modules in OPTIONAL_BIASES.items():
        if not model.get(key, True):
            file.absent_biases += modules
    return VisionConfig(
        _read_stack(file, model),
        geometry.side if geometry else model.get("image_size", 224),
        file.shape("embeddings.patch_embeddings.weight")[-1],
        absolute_positions=False,
        registers=registers,
        rotary=rotary(model.get("rope_theta", 100.0)),
        **preprocessing(settings, **vit.IMAGENET, resampling="bilinear", float_pixels=True),
    )


def _read_stack(file: Importer, model: Json) -> StackConfig:
    model, fields = DEFAULTS | model, {"layer_scale": 1.0, "key_bias": model.get("key_bias", False)}
    if not model.get("use_gated_mlp"):
        return read_stack(model, **fields)
    if (gate := model.get("hidden_act", "gelu")) not in ("silu", "swish"):
        raise UserError(f"{file.origin} gates its feed-forwards by {gate}. vlmo-jax has only silu.")
    return replace(read_stack(model | {"hidden_act": "gelu"}, **fields), activation="swiglu")


def write(out: Exporter, vision: VisionConfig) -> Json:
    assert vision.rotary
    stack, base, gated = vision.stack, vision.rotary.base, vision.stack.activation == "swiglu"
    out.move(TABLE if stack.key_bias else TABLE | NO_KEY_BIAS)
    out.tensors[MASK_TOKEN] = np.zeros((1, 1, stack.width), np.float32)
    out.tensors.setdefault(REGISTERS, np.zeros((1, 0, stack.width), np.float32))
    if vision.float_pixels:
        out.notes.append("DINOv3's image processor needs torchvision.")
    fixed = {"absolute_positions": False, "rotary": rotary(base)}
    model = write_vision(vision, "DINOv3", ["registers", "float_pixels"], **fixed)
    # There, the gate is a switch beside the activation.
    plain = replace(stack, activation="gelu") if gated else stack
    model |= write_stack(plain, "DINOv3", ["layer_scale", "key_bias"])
    if gated:
        model |= {"use_gated_mlp": True, "hidden_act": "silu"}
    return model | {
        "num_register_tokens": vision.registers,
        "rope_theta": base,
        "key_bias": stack.key_bias,
    }


def takes(vision: VisionConfig) -> bool:
    return bool(vision.rotary and vision.stack.layer_scale)


FAMILIES = (Family("dinov3_vit", read, Export("DINOv3ViTModel", VisionConfig, takes, write)),)
