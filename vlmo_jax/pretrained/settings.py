"""The JSON files of a transformers folder. They leave out what equals a default."""

import json
from pathlib import Path
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import VisionConfig
from vlmo_jax.pretrained import image_processor

PROCESSOR, IMAGE_PROCESSOR = "processor_config.json", "preprocessor_config.json"


class Settings:
    """What a model's files say of it, its pictures and its tokenizer. Any file may be absent.

    The files may lie in several folders, as an adapter's and its base's do. The first one wins.
    """

    def __init__(self, *folders: Path) -> None:
        self.folders, self.folder = folders, folders[0]
        self.model = self.read("config.json")
        self.tokenizer = self.read("tokenizer_config.json")
        pictures = self.folder_with(PROCESSOR, IMAGE_PROCESSOR)
        nested = read_json(pictures / PROCESSOR).get("image_processor")
        self.images = nested or self.read(IMAGE_PROCESSOR)

    def folder_with(self, *patterns: str) -> Path:
        """The first folder that has any such file, or else the first of all."""
        found = (each for each in self.folders for pattern in patterns if any(each.glob(pattern)))
        return next(found, self.folder)

    def read(self, name: str) -> dict[str, Any]:
        return read_json(self.folder_with(name) / name)

    @property
    def geometry(self) -> image_processor.Geometry | None:
        return image_processor.geometry(self.images, self.folder)


def read_json(path: Path, kind: type = dict) -> Any:
    """A dict or a list, which is empty if there is no such file."""
    try:
        return kind(json.loads(path.read_bytes())) if path.exists() else kind()
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def preprocessing(settings: Settings, **defaults: Any) -> dict[str, Any]:
    """The fields of a VisionConfig that say how a picture becomes the model's square input."""
    fields = colours_and_filter(settings, **defaults)
    usually = defaults.get("float_pixels", False)
    fields["float_pixels"] = image_processor.resizes_floats(settings.images, usually)
    if geometry := settings.geometry:
        fields["crop"] = geometry.crop
    return fields


def colours_and_filter(settings: Settings, **defaults: Any) -> dict[str, Any]:
    images = settings.images
    fields = {"mean": VisionConfig.mean, "std": VisionConfig.std} | defaults
    mean, std = image_processor.normalisation(images, fields["mean"], fields["std"])
    fields |= {"mean": mean, "std": std}
    if "resample" in images:
        fields["resampling"] = image_processor.resampling(images["resample"], settings.folder)
    return fields
