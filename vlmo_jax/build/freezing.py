"""Matches the optimizer's patterns with one model's parameters, and says what they freeze."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields

from vlmo_jax.build.optimizer import DECAYED, OptimizerConfig, OptimizerOptions, trainable
from vlmo_jax.build.settings import Settings
from vlmo_jax.errors import UserError
from vlmo_jax.pretrained.report import module_names

SHOWN_MODULES = 8


def optimizer_config(settings: Settings, epoch: int, paths: Collection[str]) -> OptimizerConfig:
    """`epoch` is the number of samples, and `paths` name the model's parameters."""
    options = settings.optimizer
    values = {field.name: getattr(options, field.name) for field in fields(OptimizerOptions)}
    values["rate_multipliers"] = _checked_multipliers(options, paths)
    values["freeze"] = (*options.freeze, *_lower_layers(options.freeze_layers, paths))
    steps = settings.steps or math.ceil(settings.epochs * epoch / settings.batch_size)
    optimizer = OptimizerConfig(settings.learning_rate, steps, **values)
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


def _lower_layers(count: int, paths: Collection[str]) -> tuple[str, ...]:
    """Those layers and all that lies under them, or gradients would still pass through."""
    if not count:
        return ()
    layers = "|".join(map(str, range(count)))
    lower = f"((text_)?stack/layer_({layers})|(patch|word)_embedding|relative_bias)/"
    # A scene-text encoder has trained weights only where there was a text tower to copy.
    copied = any(path.startswith("text_stack/") for path in paths)
    return f"^(aggregation/)?{lower}" if copied else f"^{lower}", "_type$"


def _matching(patterns: Collection[str], paths: Iterable[str]) -> list[str]:
    return [path for path in paths if any(re.search(pattern, path) for pattern in patterns)]


def check_frozen(fresh: Iterable[str], optimizer: OptimizerConfig) -> None:
    matrices = dict.fromkeys(filter(DECAYED.search, fresh))
    if stuck := sorted(matrices.keys() - trainable(matrices, optimizer).keys()):
        raise UserError(
            f"{stuck[0]} would be frozen at its random start. Set init_from to a checkpoint that "
            "has it, or narrow optimizer.freeze and optimizer.freeze_layers."
        )


def what_is_frozen(options: OptimizerOptions, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """A sentence for each pattern, since one may match less than its author meant."""
    groups = {f"optimizer.freeze {pattern!r}": [pattern] for pattern in options.freeze}
    if options.freeze_layers:
        lower = _lower_layers(options.freeze_layers, shapes)
        groups[f"optimizer.freeze_layers={options.freeze_layers}"] = list(lower)
    total, lines = sum(map(math.prod, shapes.values())), []
    for key, patterns in groups.items():
        paths = _matching(patterns, shapes)
        count = sum(math.prod(shapes[path]) for path in paths)
        names = module_names(paths, depth=3)
        if len(names) > SHOWN_MODULES:
            names = module_names(paths, depth=2)
        lines.append(
            f"{key} freezes {count:,} parameters ({count / total:.0%}): {', '.join(names)}"
        )
    return lines
