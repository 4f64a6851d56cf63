"""Finds the model behind the checksum that an index of format 1 or 2 has for a fingerprint.

Those indexes were made by releases that read some checkpoints otherwise: they ignored a LoRA
adapter beside its base, and some settings of an image processor.
"""

import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.sources import BEST
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.pretrained import adapters
from vlmo_jax.pretrained.settings import simpler_readings
from vlmo_jax.storage.hub import local_or_hub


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


def model_with_checksum(wanted: str, today: Runner, checkpoint: str, dtype: str) -> Runner | None:
    """`today` itself if the checkpoint was read then as it is today. None for another model."""
    if checksum(today.config, today.params) == wanted:
        return today
    folder = local_or_hub(checkpoint.removesuffix(BEST), "*_config.json")
    run = today
    if (folder / adapters.CONFIG).exists() and (folder / "config.json").exists():
        run = _without_adapter(folder, dtype)
    for config in _earlier_configs(folder, run.config):
        if checksum(config, run.params) == wanted:
            return Runner(run.model.clone(config=config), run.params, run.tokenizer)
    return None


def _without_adapter(folder: Path, dtype: str) -> Runner:
    with tempfile.TemporaryDirectory() as base:
        for file in folder.iterdir():
            if file.name not in (adapters.CONFIG, *adapters.WEIGHTS):
                Path(base, file.name).symlink_to(file.absolute())
        return open_runner(base, dtype=dtype)[0]


def _earlier_configs(folder: Path, config: ModelConfig) -> Iterator[ModelConfig]:
    vision = config.vision_side
    readings = vision, *simpler_readings(folder, vision)
    squashing = (replace(each, crop=0.0) for each in readings)
    for each in dict.fromkeys([*readings, *squashing]):
        yield replace(config, vision=each)
