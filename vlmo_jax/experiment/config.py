"""From the settings' defaults to a ConfigDict, and back. Nothing else reads a ConfigDict."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, asdict, is_dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.experiment.names import NAMING_KEYS, DatasetName
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.sizes import SIZES
from vlmo_jax.objectives.base import Objective
from vlmo_jax.options import check_limits, keys_of

P = ParamSpec("P")
T = TypeVar("T")

TYPO_LIKENESS = 0.85  # difflib's ratio from which an added key counts as a mistyped one of ours


def base_config(size: str | None = None) -> ConfigDict:
    """The defaults for a VLMo of a named size or, with none, for whatever `init_from` holds."""
    if size is not None and size not in SIZES:
        raise unknown("preset", size, SIZES)
    config = _defaults(Settings())
    if size:
        config.model.update(asdict(SIZES[size]))
        _note_preset(config)
    return config.lock()


def shipped(get_config: Callable[P, ConfigDict]) -> Callable[P, ConfigDict]:
    """Marks a config's values as a preset's, so that a run can tell them from what a user sets."""

    @wraps(get_config)
    def marked(*arguments: P.args, **options: P.kwargs) -> ConfigDict:
        config = get_config(*arguments, **options)
        _note_preset(config)
        return config

    return marked


def _note_preset(config: ConfigDict) -> None:
    config.from_preset = None
    values, defaults = flat(config), flat(_defaults(Settings()))
    changed = (key for key, default in defaults.items() if values[key] != default)
    config.from_preset = tuple((key, values[key]) for key in changed)


def _defaults(group: Any) -> ConfigDict:
    config = ConfigDict()
    for key in keys_of(group):
        default = getattr(group, key.name)
        if is_dataclass(default):
            config[key.name] = _defaults(default)
        elif key.metadata.get("code"):
            config[key.name] = placeholder(object)
        elif default is None:
            config[key.name] = placeholder(get_args(key.type)[0])
        elif isinstance(group, Settings) and key.name in NAMING_KEYS:
            config[key.name] = NAMING_KEYS[key.name](default)
        else:
            config[key.name] = default
    return config


def flat(config: ConfigDict) -> dict[str, Any]:
    """By dotted key, as on the command line."""
    return flatten_dict(config.to_dict(), sep=".")


def read_settings(
    config: ConfigDict,
    objectives: Iterable[Any] = (),
    optimizer: Any = None,
    evaluators: Iterable[Any] = (),
    callbacks: Iterable[Any] = (),
) -> Settings:
    """Each key is checked by itself. The other arguments add to what the config names."""
    known = flat(base_config())
    if not isinstance(config, ConfigDict) or known.keys() - flat(config).keys():
        raise UserError("The config lacks keys. Start it from vlmo_jax.base_config().")
    own_keys = {key: value for key, value in flat(config).items() if key not in known}
    groups = {key.partition(".")[0] for key in known}
    for key in own_keys:
        in_our_group = key.partition(".")[0] in groups
        if in_our_group or difflib.get_close_matches(key, known, cutoff=TYPO_LIKENESS):
            raise unknown("config key", key, known)

    settings = _with_one_length(_filled(Settings(), config))
    if isinstance(settings.dataset, DatasetName):
        settings = replace(settings, data_dir=settings.dataset.data_dir)
    return replace(
        settings,
        objectives=tuple(map(_weighted, _joined(config, "objectives", objectives))),
        optimizer=replace(settings.optimizer, factory=optimizer or settings.optimizer.factory),
        evaluators=_functions(config, "evaluators", evaluators),
        callbacks=_functions(config, "callbacks", callbacks),
        own_keys=own_keys,
    )


def _with_one_length(settings: Settings) -> Settings:
    """Of `steps` and `epochs`, the preset's gives way to the user's."""
    if not (settings.steps and settings.epochs):
        return settings
    if settings.is_presets("epochs"):
        return replace(settings, epochs=0.0)
    if settings.is_presets("steps"):
        return replace(settings, steps=0)
    raise UserError(
        f"steps={settings.steps} and epochs={settings.epochs} both give the run's length. "
        "Set one of them to 0."
    )


def _filled(defaults: T, config: ConfigDict, prefix: str = "") -> T:
    values = {}
    for key in keys_of(defaults):
        default, value = getattr(defaults, key.name), config[key.name]
        if is_dataclass(default):
            value = _filled(default, value, f"{prefix}{key.name}.")
        elif isinstance(default, Mapping):
            value = _checked_group(value, key)
        else:
            check_limits(prefix + key.name, value, key)
        values[key.name] = value
    return replace(defaults, **values)  # type: ignore[type-var]


def _checked_group(group: ConfigDict, key: Field) -> dict[str, Any]:
    for name, value in group.items():
        check_limits(f"{key.name}.{name}", value, key)
    return group.to_dict()


def _joined(config: ConfigDict, key: str, passed: Any) -> list[Any]:
    """The config's function is called only now, so that it sees the command line's overrides."""
    named = config[key](config) if callable(config[key]) else config[key]
    joined: list[Any] = []
    kind = "(weight, objective)" if key == "objectives" else "functions"
    for listed in (() if named is None else named, passed):
        if not isinstance(listed, Iterable):
            raise UserError(f"{key} must be a list of {kind}, not {repr(listed)[:200]}.")
        joined += listed
    return joined


def _functions(config: ConfigDict, key: str, passed: Any) -> tuple[Any, ...]:
    functions = tuple(_joined(config, key, passed))
    if not all(map(callable, functions)):
        raise UserError(f"{key} must be a list of functions, not {repr(functions)[:200]}.")
    return functions


def _weighted(entry: Any) -> tuple[float, Objective]:
    match entry:
        case (int() | float() as weight, Objective() as objective) if weight >= 0:
            return float(weight), objective
    raise UserError(
        "An entry of `objectives` is a weight of at least 0 and an Objective, as in "
        f"(0.5, Mine()), not {entry!r}."
    )
