"""Finds the model behind the checksum that an index of format 1 or 2 has for a fingerprint.

Those indexes were made by releases that read some checkpoints otherwise: they ignored a LoRA
adapter beside its base, and some settings of an image processor, for which a model may be
refused today.
"""

import json
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.sources import BEST
from vlmo_jax.models.config import ModelConfig, VisionConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.pretrained import adapters
from vlmo_jax.pretrained.files import TRANSFORMERS_WEIGHTS
from vlmo_jax.pretrained.settings import IMAGE_PROCESSOR, PROCESSOR, Settings, read_json
from vlmo_jax.storage.hub import local_or_hub

PLAIN_SETTINGS = (
    *("resample", "do_rescale", "rescale_factor"),
    *("do_normalize", "image_mean", "image_std"),
)


def checksum(config: ModelConfig, params: Params) -> str:
    """Of the weights and the preprocessing. Stored indexes hold it, so it must never change."""
    vision, reads = config.vision_side, config.scene_text
    settings = vision.image_size, vision.crop, *vision.mean, *vision.std
    crc = zlib.crc32(np.array(settings, "<f4").tobytes())
    crc = zlib.crc32(reads.ranking.encode() if reads else b"", crc)
    if reads and reads.late:
        crc = zlib.crc32(f"{reads.gain} {reads.prompt}".encode(), crc)
    for path, weight in sorted(flatten_dict(params).items()):
        if path != ("itc_bias",):
            crc = zlib.crc32(np.ascontiguousarray(weight, "<f4").data, crc)
    return f"{crc:08x}"


def model_with_checksum(
    wanted: str, today: Runner | None, checkpoint: str, dtype: str
) -> Runner | None:
    """`today` itself if the checkpoint was read then as it is today. None for another model.

    `today` is None where the checkpoint is refused today.
    """
    if today and checksum(today.config, today.params) == wanted:
        return today
    folder = local_or_hub(checkpoint.removesuffix(BEST), "*_config.json", *TRANSFORMERS_WEIGHTS[:1])
    if not (folder / "config.json").exists():  # only a transformers folder was read otherwise
        return None
    run = _as_released(folder, dtype)
    for vision in _earlier_readings(folder, run.config.vision_side):
        config = replace(run.config, vision=vision)
        if checksum(config, run.params) == wanted:
            return Runner(run.model.clone(config=config), run.params, run.tokenizer)
    return None


def _as_released(folder: Path, dtype: str) -> Runner:
    """With no adapter, and with only the size, the filter and the colours of its processor."""
    images = Settings(folder).images
    plain = {key: value for key, value in images.items() if key in PLAIN_SETTINGS}
    if side := _side(images.get("crop_size" if images.get("do_center_crop") else "size")):
        plain["size"] = {"height": side, "width": side}
    with tempfile.TemporaryDirectory() as copy:
        for file in folder.iterdir():
            if file.name not in (adapters.CONFIG, *adapters.WEIGHTS, PROCESSOR, IMAGE_PROCESSOR):
                Path(copy, file.name).symlink_to(file.absolute())
        Path(copy, IMAGE_PROCESSOR).write_text(json.dumps(plain))
        return open_runner(copy, dtype=dtype)[0]


def _earlier_readings(folder: Path, vision: VisionConfig) -> Iterator[VisionConfig]:
    """Each way in which a release may have cropped and normalised this folder's pictures."""
    images = Settings(folder).images
    stated_crop = vision.image_size / (_side(images.get("size")) or vision.image_size)
    colours = [(vision.mean, vision.std)]
    as_written = read_json(folder / IMAGE_PROCESSOR) or images  # even with do_normalize off
    if all(isinstance(as_written.get(key), list) for key in ("image_mean", "image_std")):
        colours.append((tuple(as_written["image_mean"]), tuple(as_written["image_std"])))
    for (mean, std), crop in product(colours, {0.0, 1.0, min(stated_crop, 1.0)}):
        yield replace(vision, mean=mean, std=std, crop=crop)


def _side(size: Any) -> int | None:
    return size.get("shortest_edge") or size.get("height") if isinstance(size, Mapping) else size
