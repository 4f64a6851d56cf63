"""The JSON files of a transformers folder. They leave out what equals a default."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.models.config import StackConfig

ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}
RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers


class Settings:
    """What a folder says of its model, its pictures and its tokenizer. Any file may be absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = read_json(folder / "config.json")
        processor = read_json(folder / "processor_config.json").get("image_processor", {})
        self.images = read_json(folder / "preprocessor_config.json") or processor
        self.tokenizer = read_json(folder / "tokenizer_config.json")
        self.lowercase: bool = self.tokenizer.get("do_lower_case", True)
        pad = self.tokenizer.get("pad_token")
        self.pad_token: str | None = pad["content"] if isinstance(pad, dict) else pad

    @property
    def input_size(self) -> int | None:
        cropped = self.images.get("do_center_crop")
        return _side(self.images.get("crop_size" if cropped else "size"))


def read_json(path: Path, kind: type = dict) -> Any:
    """A dict or a list, which is empty if there is no such file."""
    try:
        return kind(json.loads(path.read_bytes())) if path.exists() else kind()
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def _side(size: int | Mapping[str, int] | None) -> int | None:
    return (size.get("shortest_edge") or size["height"]) if isinstance(size, Mapping) else size


def stack_config(model: Mapping[str, Any], default_eps: float, **fields: Any) -> StackConfig:
    activation = model.get("hidden_act", "gelu")
    if activation not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    return StackConfig(
        model.get("hidden_size", 768),
        model.get("num_hidden_layers", 12),
        model.get("num_attention_heads", 12),
        model.get("intermediate_size", 3072),
        norm_eps=model.get("layer_norm_eps", default_eps),
        activation=ACTIVATIONS[activation],
        **fields,
    )


def preprocessing(settings: Settings, **defaults: Any) -> dict[str, Any]:
    """The fields of a VisionConfig that say how a picture becomes the model's input."""
    images, fields = settings.images, dict(defaults)
    if "image_mean" in images:
        fields |= {"mean": tuple(images["image_mean"]), "std": tuple(images["image_std"])}
    if "resample" in images:
        fields["resampling"] = RESAMPLING[images["resample"]]
    if images.get("do_center_crop"):
        fields["crop"] = min(1.0, (settings.input_size or 1) / (_side(images["size"]) or 1))
    return fields
