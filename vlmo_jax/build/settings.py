"""Checks a config, and turns it into the frozen dataclasses that the step takes."""

import math
import re
from collections.abc import Iterable
from dataclasses import fields

from ml_collections import ConfigDict

from vlmo_jax.build.config import base_config, flat
from vlmo_jax.build.optimizer import DECAYED, OptimizerConfig, trainable
from vlmo_jax.distributed.sharding import SHARDINGS
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.media.clips import MAX_FRAMES
from vlmo_jax.models.config import RANKINGS
from vlmo_jax.objectives.loss import CONTRASTIVE, LossConfig
from vlmo_jax.pipeline.objects import TAG_USES, VISUAL_INPUTS, ObjectOptions
from vlmo_jax.pretrained.resize import INFLATIONS

AT_LEAST = {
    "batch_size": 1,
    "accumulation": 1,
    "log_every": 1,
    "keep_checkpoints": 1,
    "model.width": 1,
    "model.layers": 1,
    "model.heads": 1,
    "model.patch_size": 1,
    "model.text_length": 3,
    "model.codebook_size": 2,
    "scene_text.encoder_layers": 1,
    "scene_text.length": 3,
    "model.temperature": 0.001,
    "video.frames": 1,
    "objects.count": 1,
}  # no other number may be negative
AT_MOST = {
    "seed": 2**31 - 1,
    "model.drop_path": 0.99,
    "video.frames": MAX_FRAMES,
    "objects.drop": 1,
    "augmentation.min_area": 1,
    "optimizer.warmup": 1,
    "optimizer.beta2": 0.99999,
}
CHOICES = {
    "sharding": SHARDINGS,
    "optimizer.decay": ("linear", "cosine"),
    "model.text_pooling": ("first", "last", "mean"),
    "scene_text.ranking": RANKINGS,
    "model.projections": ("linear", "frozen_in_time"),
    "video.inflation": INFLATIONS,
    "objects.tags": TAG_USES,
    "objects.visual": VISUAL_INPUTS,
}


def check(config: ConfigDict, devices: int) -> None:
    known = flat(base_config())
    if not isinstance(config, ConfigDict) or known.keys() - flat(config).keys():
        raise UserError("The config lacks keys. Start it from vlmo_jax.base_config().")
    for key, value in flat(config).items():
        if key not in known:
            raise unknown("config key", key, known)
        if isinstance(value, int | float):
            low, high = AT_LEAST.get(key, 0), AT_MOST.get(key, math.inf)
            if not low <= value <= high:
                limits = f"from {low} to {high}" if key in AT_MOST else f"at least {low}"
                raise UserError(f"{key} must be {limits}, not {value}.")
        if key in CHOICES and value not in (None, *CHOICES[key]):
            raise unknown(key, value, CHOICES[key])
    if config.batch_size % devices:
        nearest = max(1, round(config.batch_size / devices)) * devices
        raise UserError(
            f"batch_size {config.batch_size} cannot be shared evenly between {devices} devices. "
            f"Use a multiple of {devices}, such as --config.batch_size={nearest}."
        )
    if (rows := config.batch_size // devices) % config.accumulation:
        raise UserError(
            f"accumulation {config.accumulation} must divide the {rows} rows that each of the "
            f"{devices} devices has of batch_size {config.batch_size}."
        )
    if config.shard_group and config.sharding != "hybrid":
        raise UserError("shard_group applies to sharding=hybrid. Set that, or shard_group=0.")
    if not config.steps and not config.epochs:
        raise UserError("The run has no length. Set steps or epochs.")

    terms = set(dict(loss_config(config).weights))
    if not terms:
        raise UserError("Every loss weight is 0. Set one, such as --config.loss.itc=1.")
    if "itm" in terms and "itc" not in terms:
        raise UserError("ITM draws its negatives from ITC's similarities. Set loss.itc above 0.")
    if terms & {"tag", "mask"} and "itc" not in terms:
        raise UserError("loss.tag and loss.mask add to the matching loss. Set loss.itc above 0.")
    if config.objects.tags == "after_caption" and "tag" not in terms:
        raise UserError("objects.tags=after_caption feeds the tag stream. Set loss.tag above 0.")
    if terms & {"vqa", "nlvr2"} and len(terms) > 1:
        raise UserError("loss.vqa and loss.nlvr2 each train alone. Set the other weights to 0.")
    if config.negatives.group == 1:
        raise UserError(
            "A group of one row has no negatives. Set negatives.group to 0, or above 1."
        )
    if terms & CONTRASTIVE and config.batch_size < 2:
        raise UserError("A contrastive loss needs negatives. Set batch_size to 2 or more.")


def check_frozen(fresh: Iterable[str], optimizer: OptimizerConfig) -> None:
    matrices = dict.fromkeys(filter(DECAYED.search, fresh))
    if stuck := sorted(matrices.keys() - trainable(matrices, optimizer).keys()):
        raise UserError(
            f"{stuck[0]} would be frozen at its random start. Set init_from to a checkpoint that "
            "has it, or narrow optimizer.freeze and optimizer.freeze_layers."
        )


def loss_config(config: ConfigDict) -> LossConfig:
    weights = tuple((name, weight) for name, weight in config.loss.items() if weight)
    negatives = config.negatives
    return LossConfig(
        weights,
        negatives.hard,
        negatives.group,
        negatives.mask_duplicates,
        config.objects.symmetric,
        config.accumulation,
    )


def object_options(config: ConfigDict) -> ObjectOptions:
    return ObjectOptions(**{f.name: config.objects[f.name] for f in fields(ObjectOptions)})


def optimizer_config(config: ConfigDict, samples: int, paths: Iterable[str]) -> OptimizerConfig:
    """`samples` is the length of an epoch, and `paths` name the model's parameters."""
    options, paths = config.optimizer, list(paths)
    try:
        multipliers = tuple(
            (pattern, float(factor)) for pattern, factor in options.rate_multipliers
        )
        patterns = [*options.freeze, *(pattern for pattern, _ in multipliers)]
        idle = [each for each in patterns if not any(re.search(each, path) for path in paths)]
    except (TypeError, ValueError, re.error) as error:
        raise UserError(
            "optimizer.freeze takes patterns, as in ('attention',), and rate_multipliers takes "
            f"pairs, as in (('vqa_head', 20),): {error}."
        ) from error
    if idle:
        raise UserError(f"The optimizer's pattern {idle[0]!r} matches no parameter. Remove it.")

    freeze = tuple(options.freeze)
    if options.freeze_layers:  # and all that lies under them, or gradients would still pass through
        layers = "|".join(map(str, range(options.freeze_layers)))
        lower = f"((text_)?stack/layer_({layers})|(patch|word)_embedding|relative_bias)/"
        # A scene-text encoder has trained weights only where there was a text tower to copy.
        copied = any(path.startswith("text_stack/") for path in paths)
        freeze += (f"^(aggregation/)?{lower}" if copied else f"^{lower}", "_type$")
    steps = config.steps or math.ceil(config.epochs * samples / config.batch_size)
    optimizer = OptimizerConfig(
        config.learning_rate,
        steps,
        round(options.warmup * steps),
        options.decay,
        options.weight_decay,
        options.beta2,
        options.clip_norm,
        multipliers,
        freeze,
    )
    if not trainable(dict.fromkeys(paths), optimizer):
        raise UserError("Every parameter is frozen. Narrow optimizer.freeze.")
    return optimizer
