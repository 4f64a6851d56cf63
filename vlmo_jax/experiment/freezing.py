"""Works out which of one model's parameters a run freezes or adapts, and says so."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import fields

from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.optimizer import DECAYED, OptimizerConfig, OptimizerOptions
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.fusion import SECOND_IMAGE_TYPE
from vlmo_jax.models.fusion_layers import DEVIATION, MEAN
from vlmo_jax.models.model import is_dual_encoders, tower_paths
from vlmo_jax.models.scene_text import in_encoder
from vlmo_jax.models.tower import Prefixes
from vlmo_jax.objectives.mim import CODEBOOK
from vlmo_jax.objectives.vqa import MEANINGS
from vlmo_jax.pretrained.report import module_names

SHOWN_MODULES = 8


def optimizer_config(settings: Settings, epoch: int, model: ModelConfig) -> OptimizerConfig:
    """`epoch` is the number of samples."""
    options, paths = settings.optimizer, weight_shapes(model)
    values = {field.name: getattr(options, field.name) for field in fields(OptimizerOptions)}
    values["rate_multipliers"] = _checked_multipliers(options, paths)
    measured = (path for path in paths if path.endswith((MEAN, DEVIATION)))
    frozen = frozenset({CODEBOOK, MEANINGS, *measured}).union(*_frozen(settings, model).values())
    if frozen.issuperset(paths):
        raise UserError("Every parameter is frozen. Narrow optimizer.freeze.")
    steps = settings.steps or math.ceil(settings.epochs * epoch / settings.batch_size)
    adapted = frozenset(_adapted(model) if settings.lora.rank else ())
    if adapted and adapted <= frozen:
        raise UserError(
            "Every matrix that lora.rank would adapt is frozen. Set it to 0, or freeze less."
        )
    return OptimizerConfig(
        settings.learning_rate, steps, settings.lora, settings.seed, frozen, adapted, **values
    )


def _checked_multipliers(
    options: OptimizerOptions, paths: Collection[str]
) -> tuple[tuple[str, float], ...]:
    """Every pattern, frozen ones too, has to match a parameter."""
    try:
        multipliers = tuple(
            (pattern, float(factor)) for pattern, factor in options.rate_multipliers
        )
        patterns = [*options.freeze, *(pattern for pattern, _ in multipliers)]
        idle = [pattern for pattern in patterns if not _matching(pattern, paths)]
    except (TypeError, ValueError, re.error) as error:
        raise UserError(
            "optimizer.freeze takes patterns, as in ('attention',), and rate_multipliers takes "
            f"pairs, as in (('vqa_head', 20),): {error}."
        ) from error
    if idle:
        raise UserError(f"The optimizer's pattern {idle[0]!r} matches no parameter. Remove it.")
    return multipliers


def _frozen(settings: Settings, model: ModelConfig) -> dict[str, list[str]]:
    """The frozen paths, by the key that asks for them."""
    options, paths = settings.optimizer, weight_shapes(model)
    groups = {f"optimizer.freeze {each!r}": _matching(each, paths) for each in options.freeze}
    if count := options.freeze_layers:
        groups[f"optimizer.freeze_layers={count}"] = _under(_lower_layers(model, count), paths)
    if options.lock:
        groups[f"optimizer.lock={options.lock}"] = _under(_locked(settings, model), paths)
    if settings.lora.rank:  # projections, heads and the temperature train in full
        groups[f"lora.rank={settings.lora.rank}"] = _beside_adapted(model)
    return groups


def _lower_layers(model: ModelConfig, count: int) -> Prefixes:
    """Those layers and all that lies under them, or gradients would still pass through."""
    towers = tower_paths(model)
    prefixes = [prefix for tower in towers.values() for prefix in tower.lower(count)]
    # A scene-text encoder has trained weights only where there was a text tower to copy.
    if model.scene_text and not model.is_mome:
        prefixes += map(in_encoder, towers["text"].lower(count))
    return *prefixes, SECOND_IMAGE_TYPE


def _locked(settings: Settings, model: ModelConfig) -> Prefixes:
    """With their projections, so that the vectors stay. A new pair of towers has new ones."""
    if model.is_mome or not model.text:
        raise UserError(
            "optimizer.lock needs two towers, and a VLMo's pictures and texts share one stack. "
            "Use optimizer.freeze, as the vlmo_stage2 config does."
        )
    lock, towers = settings.optimizer.lock, tower_paths(model)
    if lock == "both" and not settings.init_text_from:
        return tuple(path for path in weight_shapes(model) if is_dual_encoders(path, model))
    prefixes: list[str] = []
    for tower in towers.values() if lock == "both" else [towers[lock]]:
        prefixes += *tower.trunk, *tower.additions
        prefixes += [] if settings.init_text_from else [tower.projection]
    return tuple(prefixes)


def _adapted(model: ModelConfig) -> list[str]:
    """The matrices of the towers' layers. What a run adds to a tower trains in full."""
    paths = [path for path in weight_shapes(model) if not is_addition(path, model)]
    return [path for tower in tower_paths(model).values() for path in tower.kernels(paths)]


def _beside_adapted(model: ModelConfig) -> list[str]:
    trunks = tuple(prefix for tower in tower_paths(model).values() for prefix in tower.trunk)
    paths, adapted = _under(trunks, weight_shapes(model)), set(_adapted(model))
    return [path for path in paths if path not in adapted and not is_addition(path, model)]


def is_addition(path: str, model: ModelConfig) -> bool:
    return any(path.startswith(tower.additions) for tower in tower_paths(model).values())


def _under(prefixes: Prefixes, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.startswith(prefixes)]


def _matching(pattern: str, paths: Iterable[str]) -> list[str]:
    return [path for path in paths if re.search(pattern, path)]


def check_frozen(fresh: Iterable[str], optimizer: OptimizerConfig) -> None:
    matrices = set(filter(DECAYED.search, fresh))
    if new := sorted(matrices & optimizer.adapted):
        raise UserError(
            f"LoRA adapts trained weights, and {new[0]} would start at random. Set init_from to a "
            "checkpoint that has it, or lora.rank=0."
        )
    if stuck := sorted(matrices & optimizer.frozen):
        raise UserError(
            f"{stuck[0]} would be frozen at its random start. Set init_from to a checkpoint that "
            "has it, or freeze less."
        )


def what_is_frozen(settings: Settings, model: ModelConfig) -> list[str]:
    """A sentence for each key, since a pattern may match less than its author meant."""
    shapes = weight_shapes(model)
    total, lines = sum(map(math.prod, shapes.values())), []
    for key, paths in _frozen(settings, model).items():
        count = sum(math.prod(shapes[path]) for path in paths)
        names = module_names(paths, depth=3)
        if len(names) > SHOWN_MODULES:
            names = module_names(paths, depth=2)
        lines.append(
            f"{key} freezes {count:,} parameters ({count / total:.0%}): {', '.join(names)}"
        )
    return lines
