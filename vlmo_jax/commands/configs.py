"""From --config and its overrides to a ConfigDict."""

import inspect
import runpy
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ml_collections import ConfigDict, config_flags

from vlmo_jax import configs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError, explained, unknown


def parse_with_config(flags: Flags, arguments: list[str], required: Sequence[str]) -> ConfigDict:
    """Parses a verb's own flags too."""
    # The keys that can be overridden are known only once the config is read.
    overrides, others = _split_overrides(arguments)
    flags.parse(others, required=["config", *required])
    config = _override(read_config(flags.values.config), overrides)
    config.from_preset = tuple(x for x in config.from_preset or () if x[0] not in overrides)
    for length, other in ("steps", "epochs"), ("epochs", "steps"):
        if length in overrides and config[length] and other not in overrides:
            config[other] = 0  # a flag wins over the file
    return config


def _split_overrides(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    overrides, others, remaining = {}, [], list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--config."):
            others.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = remaining.pop(0) if remaining and not remaining[0].startswith("--") else "true"
        overrides[key] = value
    return overrides, others


def read_config(text: str) -> ConfigDict:
    name, colon, preset = text.partition(":")
    shipped = Path(configs.__path__[0])
    path = (
        Path(name).expanduser() if name.endswith(".py") or "/" in name else shipped / f"{name}.py"
    )
    if not path.is_file():
        raise unknown("config", name, (file.stem for file in shipped.glob("[!_]*.py")))
    with explained(partial(_with_traceback, path)):
        get_config = runpy.run_path(str(path)).get("get_config")
        if not get_config:
            raise UserError(f"{path} must define get_config(), which returns a ConfigDict.")
        if colon and not inspect.signature(get_config).parameters:
            raise UserError(f"{name} has no presets. Leave out {colon + preset!r}.")
        config = get_config(preset) if colon else get_config()
    if not isinstance(config, ConfigDict) or "data_dir" not in config:
        raise UserError(f"get_config() in {path} must return a changed vlmo_jax.base_config().")
    return config


def _with_traceback(path: Path, error: Exception) -> str:
    """A config file is the user's own program, so its errors show where they happened."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(path):
        frames = frames.tb_next  # past the frames that only ran the file
    lines = traceback.format_exception(type(error), error, frames)
    return f"{path} failed.\n{''.join(lines).rstrip()}"


def _override(config: ConfigDict, overrides: dict[str, str]) -> ConfigDict:
    from vlmo_jax.experiment.config import flat

    for key in overrides.keys() - flat(config).keys():
        raise unknown("config key", key, flat(config))
    if "optimizer.lock" in overrides:  # config_flags would find ConfigDict's method of that name
        overrides = dict(overrides)
        config.optimizer["lock"] = overrides.pop("optimizer.lock")
    flags, arguments = Flags(__doc__), [f"--config.{key}={v}" for key, v in overrides.items()]
    config_flags.DEFINE_config_dict("config", config, flag_values=flags.values, sys_argv=arguments)
    try:
        flags.parse(arguments)
    except TypeError as error:
        raise UserError(str(error)) from error
    return flags.values.config
