"""What a transformers image processor does to a picture, as the fields of a VisionConfig."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vlmo_jax.errors import UserError

RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers


class Defaults(NamedTuple):
    """What a processor's class does where its file does not say."""

    square: bool  # a `size` of one number is both sides, and otherwise the short one
    crops: bool


CLASSES = {
    "Beit": Defaults(square=True, crops=False),
    "Bit": Defaults(square=False, crops=True),
    "Blip": Defaults(square=True, crops=False),
    "ChineseCLIP": Defaults(square=False, crops=True),
    "CLIP": Defaults(square=False, crops=True),
    "DeiT": Defaults(square=True, crops=True),
    "DINOv3ViT": Defaults(square=True, crops=False),
    "Siglip": Defaults(square=False, crops=False),
    "ViT": Defaults(square=True, crops=False),
}


class Geometry(NamedTuple):
    """The side of the model's input, and VisionConfig's `crop`."""

    side: int
    crop: float


def is_known(images: Mapping[str, Any]) -> bool:
    """A family that has a processor of its own reads that one's settings itself."""
    return _kind(images) in ("", *CLASSES)


def resizes_floats(images: Mapping[str, Any], default: bool) -> bool:
    """DINOv3's processor rescales a picture first. Any other resizes its bytes."""
    floats = kind == "DINOv3ViT" if (kind := _kind(images)) else default
    return floats and images.get("do_rescale") is not False


def _kind(images: Mapping[str, Any]) -> str:
    name = images.get("image_processor_type") or images.get("feature_extractor_type") or ""
    return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", name)


def geometry(images: Mapping[str, Any], origin: object) -> Geometry | None:
    """None if the processor's settings, `images`, give no size."""
    if images.get("do_pad"):
        raise _refusal(origin, "pads pictures")
    kind = _kind(images)
    if not is_known(images):
        raise _refusal(origin, f"is a {kind}ImageProcessor, whose steps are unknown here")
    if not images.get("size"):
        return None

    cropped = images.get("do_center_crop", kind in CLASSES and CLASSES[kind].crops)
    square = CLASSES[kind].square if kind else not cropped
    resized, squashed = _size(images["size"], images.get("default_to_square", square), origin)
    if not cropped:
        if not squashed:
            raise _refusal(origin, "makes pictures oblong")
        return Geometry(resized, 0.0)

    side, _ = _size(images.get("crop_size") or resized, True, origin)
    if images.get("do_resize") is False:
        raise _refusal(origin, "crops pictures without resizing them")
    if side > resized:
        raise _refusal(origin, "pads pictures")
    if squashed and side < resized:
        raise _refusal(origin, "squashes and then crops pictures")
    return Geometry(side, 0.0 if squashed else side / resized)


def _size(size: Any, square: bool, origin: object) -> tuple[int, bool]:
    """A length, and whether it is that of both sides and not of the short one."""
    if isinstance(size, Mapping):
        size = {key: value for key, value in size.items() if value}
    match size:
        case int():
            return size, square
        case {"shortest_edge": int(side), **others} if not others:
            return side, False
        case {"height": int(height), "width": width} | [int(height), width] if height == width:
            return height, True
    raise _refusal(origin, f"makes pictures of the size {size}")


def _refusal(origin: object, cause: str) -> UserError:
    return UserError(
        f"The image processor of {origin} {cause}, so vlmo-jax cannot give the same vectors. To "
        "use the model with other preprocessing, copy its folder and save a processor there that "
        "either squashes to a square, or resizes the shortest_edge and then crops a square."
    )


def resampling(number: int, origin: object) -> str:
    if number not in RESAMPLING:
        raise UserError(
            f"{origin} resizes pictures with Pillow's filter {number}. "
            f"vlmo-jax has these: {', '.join(RESAMPLING.values())}."
        )
    return RESAMPLING[number]


def normalisation(images: Mapping[str, Any], mean: Any, std: Any) -> list[tuple[float, ...]]:
    """transformers computes (pixel · factor - mean) / std, and our factor is always 1 / 255."""
    if images.get("image_mean") is not None:
        mean = images["image_mean"]
    std = images.get("image_std") or std
    if images.get("do_normalize") is False:
        mean, std = 0.0, 1.0
    factor = 1 if images.get("do_rescale") is False else images.get("rescale_factor", 1 / 255)
    return [tuple((np.broadcast_to(each, 3) / (255 * factor)).tolist()) for each in (mean, std)]
