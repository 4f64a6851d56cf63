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
MODEL_OPTIONS = "config_sentence_transformers.json"
DESCRIPTIONS = MODULES, OPTIONS, MODEL_OPTIONS, "[0-9]_*/config.json"
WEIGHTS = tuple(f"[0-9]_Dense/{pattern}" for pattern in TRANSFORMERS_WEIGHTS)

# Every vector here has unit length, so a last Normalize needs no work.
ORDER = re.compile("(CLIPModel|Transformer(, Pooling(, Dense)*)?)(, Normalize)?")
FIRST_WITHOUT_STRIP = (5, 4)  # earlier releases of the library strip a text's outer spaces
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


def transformer_subfolder(folder: Path) -> str:
    """Such as 0_CLIPModel, where older models keep their transformer. Most have none."""
    modules = _listed(folder)
    return modules[0][1] if modules else ""


def read_modules(settings: Settings) -> Modules | None:
    """None where the transformer's own vector is the model's."""
    folder = settings.folder_with(MODULES)
    listed = _listed(folder)
    if not listed:
        pooling = folder / "1_Pooling"
        return Modules(_pooling(pooling), []) if (pooling / "config.json").exists() else None
    kinds = [kind for kind, _ in listed]
    _check_options(folder, normalises="Normalize" in kinds)
    if "Pooling" not in kinds:
        return None
    dense = [_dense(folder / path) for kind, path in listed if kind == "Dense"]
    return Modules(_pooling(folder / listed[1][1]), dense)


def _listed(folder: Path) -> list[tuple[str, str]]:
    """The class and the subfolder of each module."""
    try:
        listed = [
            (re.sub(r"^sentence_transformers\.(.*\.)?", "", each["type"]), str(each["path"]))
            for each in read_json(folder / MODULES, list)
        ]
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / MODULES} is damaged: a module has no type or path.") from error
    kinds = ", ".join(kind for kind, _ in listed)
    if listed and not ORDER.fullmatch(kinds):
        raise UserError(
            f"{folder} is a sentence-transformers model of the modules {kinds}. vlmo-jax reads a "
            "CLIPModel, or a Transformer, then Pooling, any number of Dense, and Normalize."
        )
    return listed


def _check_options(folder: Path, normalises: bool) -> None:
    """Refuses a model that its own library would run, or compare, in another way than we do."""
    options = read_json(folder / MODEL_OPTIONS)
    if prompt := (options.get("prompts") or {}).get(options.get("default_prompt_name")):
        raise UserError(
            f"{folder} puts {prompt!r} before every text, which vlmo-jax does not do. Remove "
            f"default_prompt_name from {MODEL_OPTIONS}, and begin your texts with that prompt."
        )
    similarity = options.get("similarity_fn_name") or "cosine"
    if similarity != "cosine" and not normalises:
        raise UserError(
            f"{folder} was tuned for the similarity {similarity!r}, in which a vector's length "
            "counts, and vlmo-jax compares unit vectors. Choose a model for cosines. To train on "
            f"from this one, remove similarity_fn_name from {MODEL_OPTIONS} in a copy of it."
        )
    if width := options.get("truncate_dim"):
        raise UserError(
            f"{folder} cuts its vectors to {width} numbers, which vlmo-jax does not do on loading. "
            f"Remove truncate_dim from {MODEL_OPTIONS} in a copy of it."
        )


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


def lowercases(settings: Settings) -> bool:
    return bool(settings.read(OPTIONS).get("do_lower_case"))


def strips(settings: Settings) -> bool:
    """Whether the release that saved the model, and so trained it, drops a text's outer spaces."""
    if not (settings.folder_with(MODULES) / MODULES).exists():
        return False
    version = settings.read(MODEL_OPTIONS).get("__version__", {}).get("sentence_transformers", "")
    return tuple(map(int, re.findall(r"\d+", version))) < FIRST_WITHOUT_STRIP


def with_modules(file: Importer, settings: Settings, config: ModelConfig) -> ModelConfig:
    """Gives a text tower the folder's pooling, dense layers and limit of length."""
    modules = read_modules(settings)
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
        file.table[f"text_pool/dense_{number}"] = theirs

    text = replace(config.text_side, pooling=modules.pooling, dense_layers=tuple(layers))
    limit = settings.read(OPTIONS).get("max_seq_length")
    length = int(min(text.length, limit or settings.tokenizer.get("model_max_length", text.length)))
    return replace(config, text=replace(text, length=length))
