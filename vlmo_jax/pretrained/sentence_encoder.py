"""The modules that a sentence-transformers folder puts behind its transformer.

The folder names Python classes. They are only compared with the names here, and never imported.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pretrained.files import TRANSFORMERS_WEIGHTS, read_folder
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings, read_json

MODULES, OPTIONS = "modules.json", "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
DESCRIPTIONS = MODULES, OPTIONS, PROMPTS, "[0-9]_*/config.json"
WEIGHTS = tuple(f"[0-9]_Dense/{pattern}" for pattern in TRANSFORMERS_WEIGHTS)

# Every vector here has unit length, so a last Normalize needs no work.
ORDER = re.compile("Transformer(, Pooling(, Dense)*)?(, Normalize)?")
POOLINGS = {"cls": "first", "mean": "mean", "lasttoken": "last"}
ENDS_IN_TANH = {
    "torch.nn.modules.activation.Tanh": True,
    "torch.nn.modules.linear.Identity": False,
}


class Dense(NamedTuple):
    """A linear layer on the pooled vector, and where its weights are."""

    folder: Path
    tanh: bool


class Modules(NamedTuple):
    """What follows the transformer."""

    pooling: str
    dense: list[Dense]


def read_modules(folder: Path) -> Modules | None:
    """None where the transformer's own vector is the model's."""
    if not (folder / MODULES).exists():
        pooling = folder / "1_Pooling"
        return Modules(_pooling(pooling), []) if (pooling / "config.json").exists() else None
    try:
        listed = read_json(folder / MODULES, list)
        kinds = [re.sub(r"^sentence_transformers\.(.*\.)?", "", each["type"]) for each in listed]
        paths = [folder / each["path"] for each in listed]
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / MODULES} is damaged: a module has no type or path.") from error
    if not ORDER.fullmatch(", ".join(kinds)):
        raise UserError(
            f"{folder} is a sentence-transformers model of the modules {', '.join(kinds)}. "
            "vlmo-jax reads a Transformer, then Pooling, any number of Dense, and Normalize."
        )
    prompts = read_json(folder / PROMPTS)
    if prompt := (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
        raise UserError(
            f"{folder} puts {prompt!r} before every text, which vlmo-jax does not do. Remove "
            f"default_prompt_name from {PROMPTS}, and begin your texts with that prompt."
        )
    dense = [_dense(path) for kind, path in zip(kinds, paths, strict=True) if kind == "Dense"]
    return Modules(_pooling(paths[1]), dense) if "Pooling" in kinds else None


def _pooling(folder: Path) -> str:
    config = _config(folder)
    flags = [key for key, on in config.items() if on and key.startswith("pooling_mode_")]
    flagged = [re.sub("^pooling_mode_|_tokens?$", "", flag) for flag in flags]  # as older ones say
    modes = config.get("pooling_mode") or flagged or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in POOLINGS:
        raise UserError(f"{folder} pools by {mode}. vlmo-jax reads one of {', '.join(POOLINGS)}.")
    return POOLINGS[mode]


def _dense(folder: Path) -> Dense:
    config = _config(folder)
    activation = config.get("activation_function", "torch.nn.modules.activation.Tanh")
    ends = {config.get("module_input_name"), config.get("module_output_name")}
    if config.get("use_residual"):
        other = "a residual connection"
    elif not ends <= {None, "sentence_embedding"}:
        other = "another input or output than the sentence's vector"
    elif activation not in ENDS_IN_TANH:
        other = f"the activation {activation}"
    else:
        return Dense(folder, ENDS_IN_TANH[activation])
    raise UserError(
        f"{folder} is a Dense module with {other}. vlmo-jax reads a plain linear layer, with tanh "
        "or no activation."
    )


def _config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").exists():
        raise UserError(f"{folder} has no config.json, so the model is not whole. Copy it again.")
    return read_json(folder / "config.json")


def lowercases(folder: Path) -> bool:
    return bool(read_json(folder / OPTIONS).get("do_lower_case"))


def with_modules(file: Importer, settings: Settings, config: ModelConfig) -> ModelConfig:
    """Gives a text tower the folder's pooling, dense layers and limit of length."""
    modules = read_modules(settings.folder)
    if not modules:
        return config
    if config.vision:
        raise UserError(
            f"{settings.folder} pools a picture model with sentence-transformers' modules. "
            "vlmo-jax reads those only behind a text model."
        )
    layers = []
    for number, (folder, tanh) in enumerate(modules.dense):
        tensors, theirs = read_folder(folder, *TRANSFORMERS_WEIGHTS), f"{folder.name}/linear"
        file.left |= {f"{folder.name}/{key}": tensor for key, tensor in tensors.items()}
        layers.append((file.shape(f"{theirs}.weight")[0], f"{theirs}.bias" in file, tanh))
        file.linear(f"text_pool/dense_{number}", theirs)

    text = replace(config.text_side, pooling=modules.pooling, dense_layers=tuple(layers))
    limit = read_json(settings.folder / OPTIONS).get("max_seq_length")
    length = int(min(text.length, limit or settings.tokenizer.get("model_max_length", text.length)))
    file.weights["word_embedding/positions"] = file.weights["word_embedding/positions"][:length]
    return replace(config, text=replace(text, length=length))
