"""transformers' DINOv2, with or without registers."""

from dataclasses import replace

import numpy as np

from vlmo_jax.models.config import StackConfig, VisionConfig
from vlmo_jax.models.tokens import VISION
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible
from vlmo_jax.pretrained.families import vit
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_vision
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, preprocessing
from vlmo_jax.pretrained.table import Padded, Part, Table, expert, under

REGISTERS, MASK_TOKEN = "embeddings.register_tokens", "embeddings.mask_token"
BLOCK: Table = {  # where it differs from ViT's
    "attention_norm": "norm1",
    "attention_scale": "layer_scale1.lambda1",
    **expert(VISION, "norm2", "mlp.fc1", "mlp.fc2"),
    "expert_scale": "layer_scale2.lambda1",
}
SWIGLU: Table = {
    f"{VISION}/gate": Part("mlp.weights_in", 0, 2),
    **expert(VISION, "norm2", Part("mlp.weights_in", 1, 2), "mlp.weights_out"),
}


def table(gated: bool) -> Table:
    blocks = under(*vit.LAYERS, BLOCK | SWIGLU if gated else BLOCK)
    return vit.TABLE | blocks | {"patch_embedding/registers": Padded(REGISTERS, 3)}


def read(file: Importer, settings: Settings) -> VisionConfig:
    model, gated = settings.model, settings.model.get("use_swiglu_ffn", False)
    file.rename(r"^dinov2(_with_registers)?\.", "")
    file.drop(rf"^(classifier\.|{MASK_TOKEN}$)")
    file.table |= table(gated)
    stack = read_stack({"layer_norm_eps": 1e-6} | model, layer_scale=1.0)
    _, mlp_width = file.shape(f"encoder.layer.0.mlp.{'weights_out' if gated else 'fc2'}.weight")
    if not model.get("qkv_bias", True):
        file.absent_biases += vit.QKV_BIASES
    return VisionConfig(
        replace(stack, mlp_width=mlp_width, activation="swiglu" if gated else stack.activation),
        model.get("image_size", 224),
        file.shape("embeddings.patch_embeddings.projection.weight")[-1],
        registers=file.shape(REGISTERS)[1] if REGISTERS in file else 0,
        **preprocessing(settings, **vit.IMAGENET),
    )


def write(out: Exporter, vision: VisionConfig) -> Json:
    stack, gated = vision.stack, vision.stack.activation == "swiglu"
    out.move(table(gated))
    out.tensors[MASK_TOKEN] = np.zeros((1, stack.width), np.float32)
    # There, SwiGLU is a switch of its own, which leaves the activation unread.
    plain = replace(stack, activation="gelu") if gated else stack
    model = write_vision(vision, "DINOv2", ["registers"])
    model |= write_stack(plain, "DINOv2", ["layer_scale"])
    del model["intermediate_size"]
    if vision.registers:
        model["num_register_tokens"] = vision.registers
    return model | {"mlp_ratio": _mlp_ratio(stack, gated), "use_swiglu_ffn": gated}


def _mlp_ratio(stack: StackConfig, gated: bool) -> int:
    """DINOv2 states a whole ratio. SwiGLU takes two thirds of it, up to a multiple of 8."""
    width, mlp_width = stack.width, stack.mlp_width
    for ratio in range(1, 2 * mlp_width // width + 1):
        if mlp_width == ((width * ratio * 2 // 3 + 7) // 8 * 8 if gated else width * ratio):
            return ratio
    raise inexpressible(f"DINOv2 cannot have feed-forward layers of {mlp_width} at width {width}")


def takes(vision: VisionConfig) -> bool:
    return bool(vision.stack.layer_scale)


def takes_with_registers(vision: VisionConfig) -> bool:
    return takes(vision) and bool(vision.registers)


FAMILIES = (
    Family(
        "dinov2_with_registers",
        read,
        Export("Dinov2WithRegistersModel", VisionConfig, takes_with_registers, write),
    ),
    Family("dinov2", read, Export("Dinov2Model", VisionConfig, takes, write)),
)
