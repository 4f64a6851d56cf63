"""The JSON files of a transformers folder. They leave out what equals a default."""

import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.models.config import StackConfig, VisionConfig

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
        self.images = processor or read_json(folder / "preprocessor_config.json")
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
    images, fields = (
        settings.images,
        {"mean": VisionConfig.mean, "std": VisionConfig.std} | defaults,
    )
    fields["mean"], fields["std"] = _normalisation(images, fields["mean"], fields["std"])
    if "resample" in images:
        if images["resample"] not in RESAMPLING:
            raise UserError(
                f"{settings.folder} resizes pictures with Pillow's filter {images['resample']}. "
                f"vlmo-jax has these: {', '.join(RESAMPLING.values())}."
            )
        fields["resampling"] = RESAMPLING[images["resample"]]

    size, cropped = images.get("size"), images.get("do_center_crop")
    squashed = isinstance(size, Mapping) and bool(size.get("height"))
    if cropped:
        fields["crop"] = min(1.0, (settings.input_size or 1) / (_side(size) or 1))
    if squashed and (cropped is False or (cropped and fields["crop"] == 1)):
        fields["crop"] = 0.0
    final = images.get("crop_size") if cropped else size
    oblong = isinstance(final, Mapping) and final.get("height") != final.get("width")
    if oblong or (squashed and cropped and fields["crop"]):
        warnings.warn(
            f"{settings.folder} makes pictures oblong, or squashes and then crops them. vlmo-jax "
            "either squashes or crops, to a square, so its vectors differ from transformers'.",
            stacklevel=2,
        )
    return fields


def simpler_readings(folder: Path, vision: VisionConfig) -> Iterator[VisionConfig]:
    """The preprocessing with which a stored index may have embedded this folder's pictures.

    It takes the mean and deviation as they are written, and squashes only if the family does.
    """
    images = read_json(folder / "preprocessor_config.json") or Settings(folder).images
    mean, std = images.get("image_mean"), images.get("image_std")
    if isinstance(mean, list) and isinstance(std, list):
        vision = replace(vision, mean=tuple(mean), std=tuple(std))
    yield vision
    yield replace(vision, crop=1.0)


def _normalisation(images: Mapping[str, Any], mean: Any, std: Any) -> list[tuple[float, ...]]:
    """transformers computes (pixel · factor - mean) / std, and our factor is always 1 / 255."""
    if images.get("image_mean") is not None:
        mean = images["image_mean"]
    std = images.get("image_std") or std
    if images.get("do_normalize") is False:
        mean, std = 0.0, 1.0
    factor = 1 if images.get("do_rescale") is False else images.get("rescale_factor", 1 / 255)
    return [tuple((np.broadcast_to(each, 3) / (255 * factor)).tolist()) for each in (mean, std)]
