"""Matches the optimizer's patterns with one model's parameters, and says what they freeze."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import chain

from vlmo_jax.errors import UserError
from vlmo_jax.experiment import lora
from vlmo_jax.experiment.optimizer import DECAYED, OptimizerConfig, OptimizerOptions, trainable
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.pretrained.report import module_names

SHOWN_MODULES = 8
TOWERS = {
    "vision": "^(patch_embedding|relative_bias|stack|vision_pool|aggregation|fusion_projection)/",
    "text": "^(word_embedding|text_stack|text_pool)/",
}


def optimizer_config(settings: Settings, epoch: int, paths: Collection[str]) -> OptimizerConfig:
    """`epoch` is the number of samples, and `paths` name the model's parameters."""
    options = settings.optimizer
    values = {field.name: getattr(options, field.name) for field in fields(OptimizerOptions)}
    values["rate_multipliers"] = _checked_multipliers(options, paths)
    values["freeze"] = tuple(chain(*_frozen_patterns(settings, paths).values()))
    steps = settings.steps or math.ceil(settings.epochs * epoch / settings.batch_size)
    optimizer = OptimizerConfig(
        settings.learning_rate, steps, settings.lora, settings.seed, **values
    )
    if not trainable(dict.fromkeys(paths), optimizer):
        raise UserError("Every parameter is frozen. Narrow optimizer.freeze.")
    return optimizer


def _checked_multipliers(
    options: OptimizerOptions, paths: Collection[str]
) -> tuple[tuple[str, float], ...]:
    """Every pattern, frozen ones too, has to match a parameter."""
    try:
        multipliers = tuple(
            (pattern, float(factor)) for pattern, factor in options.rate_multipliers
        )
        patterns = [*options.freeze, *(pattern for pattern, _ in multipliers)]
        idle = [pattern for pattern in patterns if not _matching([pattern], paths)]
    except (TypeError, ValueError, re.error) as error:
        raise UserError(
            "optimizer.freeze takes patterns, as in ('attention',), and rate_multipliers takes "
            f"pairs, as in (('vqa_head', 20),): {error}."
        ) from error
    if idle:
        raise UserError(f"The optimizer's pattern {idle[0]!r} matches no parameter. Remove it.")
    return multipliers


def _frozen_patterns(settings: Settings, paths: Collection[str]) -> dict[str, Sequence[str]]:
    """By the key that asks for them."""
    options = settings.optimizer
    groups: dict[str, Sequence[str]] = {f"optimizer.freeze {x!r}": [x] for x in options.freeze}
    if count := options.freeze_layers:
        groups[f"optimizer.freeze_layers={count}"] = _lower_layers(count, paths)
    if options.lock:
        groups[f"optimizer.lock={options.lock}"] = _tower(settings, paths)
    if settings.lora.rank:
        groups[f"lora.rank={settings.lora.rank}"] = lora.FROZEN
    return groups


def _tower(settings: Settings, paths: Collection[str]) -> Sequence[str]:
    """With its projection, so that its vectors stay. A new pair of towers has new projections."""
    if not any(path.startswith("text_stack/") for path in paths):
        raise UserError(
            "optimizer.lock needs two towers, and a VLMo's pictures and texts share one stack. "
            "Use optimizer.freeze, as the vlmo_stage2 config does."
        )
    side = settings.optimizer.lock
    return [TOWERS[side]] if settings.init_text_from else [TOWERS[side], f"^{side}_projection/"]


def _lower_layers(count: int, paths: Collection[str]) -> tuple[str, ...]:
    """Those layers and all that lies under them, or gradients would still pass through."""
    layers = "|".join(map(str, range(count)))
    lower = f"((text_)?stack/layer_({layers})|(patch|word)_embedding|relative_bias)/"
    # A scene-text encoder has trained weights only where there was a text tower to copy.
    copied = any(path.startswith("text_stack/") for path in paths)
    return f"^(aggregation/)?{lower}" if copied else f"^{lower}", "_type$"


def _matching(patterns: Collection[str], paths: Iterable[str]) -> list[str]:
    return [path for path in paths if any(re.search(pattern, path) for pattern in patterns)]


def check_frozen(fresh: Iterable[str], optimizer: OptimizerConfig) -> None:
    matrices = dict.fromkeys(filter(DECAYED.search, fresh))
    if optimizer.lora.rank and (new := sorted(filter(lora.ADAPTED.search, matrices))):
        raise UserError(
            f"LoRA adapts trained weights, and {new[0]} would start at random. Set init_from to a "
            "checkpoint that has it, or lora.rank=0."
        )
    if stuck := sorted(matrices.keys() - trainable(matrices, optimizer).keys()):
        raise UserError(
            f"{stuck[0]} would be frozen at its random start. Set init_from to a checkpoint that "
            "has it, or freeze less."
        )


def what_is_frozen(settings: Settings, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A sentence for each pattern, since one may match less than its author meant."""
    total, lines = sum(map(math.prod, shapes.values())), []
    for key, patterns in _frozen_patterns(settings, shapes).items():
        paths = _matching(patterns, shapes)
        count = sum(math.prod(shapes[path]) for path in paths)
        names = module_names(paths, depth=3)
        if len(names) > SHOWN_MODULES:
            names = module_names(paths, depth=2)
        lines.append(
            f"{key} freezes {count:,} parameters ({count / total:.0%}): {', '.join(names)}"
        )
    return lines
