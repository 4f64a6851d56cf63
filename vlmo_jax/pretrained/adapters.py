"""PEFT's LoRA adapters, which are added to their base model's tensors as it is read."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.pretrained.files import Tensors, read_folder
from vlmo_jax.pretrained.settings import read_json

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"

# The options that may have any value: they are followed here, show in the adapter's tensors, or
# matter only in training. Any other has to be off.
FREE_OPTIONS = {
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "use_dora"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("bias", "lora_bias", "modules_to_save", "fan_in_fan_out", "ensure_weight_tying"),
    *("base_model_name_or_path", "revision", "auto_mapping", "task_type", "peft_version"),
    *("inference_mode", "lora_dropout", "eva_config", "megatron_core", "qalora_group_size"),
}
PLAIN = {
    "peft_type": ("LORA",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),  # the others change the base
}
FACTOR = re.compile(r"(?P<module>.+)\.(?P<part>lora_.+)")


def read_config(folder: Path) -> dict[str, Any]:
    """Empty for a folder that has no adapter."""
    config = read_json(folder / CONFIG)
    if not config and any((folder / name).exists() for name in WEIGHTS):
        raise UserError(f"{folder} holds an adapter's weights without their {CONFIG}.")
    for key, value in config.items():
        if value and key not in FREE_OPTIONS and value not in PLAIN.get(key, ()):
            raise _unsupported(folder, f"{key}={value}")
    return config


def base_name(folder: Path) -> str:
    """The path or hub id of the model that the adapter was trained on."""
    config = read_config(folder)
    name = config.get("base_model_name_or_path")
    if not name:
        raise UserError(f"The adapter in {folder} names no base model. Put that model beside it.")
    # A relative path is from where the adapter was trained, which is often the folder above it.
    for path in (Path(name), folder.absolute().parent / name):
        if path.is_dir():
            return str(path)
    return f"{name}@{config['revision']}" if config.get("revision") else name


def merged(base: Tensors, folder: Path) -> Tensors:
    """The base's tensors with the folder's adapter in them, as PEFT's `merge_and_unload` gives."""
    config = read_config(folder)
    if not config:
        return base
    tensors = dict(base)
    modules: dict[str, Tensors] = {}
    for key, tensor in read_folder(folder, *WEIGHTS).items():
        key = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if factor := FACTOR.fullmatch(key):
            part = factor["part"].removesuffix(".weight")
            modules.setdefault(factor["module"], {})[part] = tensor.astype(np.float32)
        else:  # a tensor that was trained whole, such as a bias or a projection
            tensors[_name_in(base, key) or key] = tensor

    for module, parts in modules.items():
        name = _name_in(base, f"{module}.weight")
        if not name:
            raise UserError(f"The adapter in {folder} changes {module}, which its base lacks.")
        try:
            _adapt(tensors, name, parts, module, config)
        except (KeyError, ValueError) as error:
            raise UserError(
                f"The adapter in {folder} does not fit its base in {module}: {error}"
            ) from error
        if parts:
            raise _unsupported(folder, f"the tensor {module}.{min(parts)}")
    return tensors


def _adapt(
    tensors: Tensors, name: str, parts: Tensors, module: str, config: dict[str, Any]
) -> None:
    """W + scale · B A. It takes from `parts` what it uses."""
    is_table = "lora_embedding_A" in parts
    kind = "lora_embedding" if is_table else "lora"
    down, up = (parts.pop(f"{kind}_{factor}") for factor in "AB")
    scale = _scale(config, module, rank=len(down))
    change = scale * up.reshape(len(up), -1) @ down.reshape(len(down), -1)

    # A row for each output. A convolution's other axes are flattened, as they are in `down`.
    weight = tensors[name].T if is_table else tensors[name]
    rows = weight.reshape(len(weight), -1).astype(np.float32)
    if rows.shape != change.shape:
        raise ValueError(f"it is {change.shape}, and the base's is {rows.shape}.")
    rows += change
    if config.get("use_dora"):  # DoRA learns each row's length apart from its direction
        lengths = parts.pop("lora_magnitude_vector").reshape(-1, 1)
        rows *= lengths / np.linalg.norm(rows, axis=1, keepdims=True)
    tensors[name] = rows.T if is_table else rows.reshape(weight.shape)
    if "lora_B.bias" in parts:
        bias = f"{name.removesuffix('weight')}bias"
        tensors[bias] = tensors[bias] + scale * parts.pop("lora_B.bias")


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    own = (alpha for each, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({each})", module))
    alpha = next(own, config.get("lora_alpha", 8))
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _name_in(base: Tensors, key: str) -> str | None:
    """A model with a task's head has a prefix such as `bert.`, which the bare model lacks."""
    if key in base:
        return key
    bare = key.partition(".")[2]
    matches = [name for name in base if name == bare or name.partition(".")[2] == key]
    return matches[0] if len(matches) == 1 else None


def _unsupported(folder: Path, feature: str) -> UserError:
    return UserError(
        f"The adapter in {folder} has {feature}, which vlmo-jax does not apply. Merge it into its "
        "base with PEFT's merge_and_unload(), and save that model."
    )
