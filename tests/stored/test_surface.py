"""surface.txt lists what releases have promised. Lines are added to it, and never changed.

`python -m tests.stored.test_surface` prints today's list.
"""

import importlib
import inspect
import pkgutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import vlmo_jax
import vlmo_jax.configs
from vlmo_jax.commands import VERBS
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.data import READERS, RENDERED
from vlmo_jax.experiment.config import flat
from vlmo_jax.models.model import Model
from vlmo_jax.search.indexing.build import Summary

INTERNAL = {"Record.serialize"}  # the format is promised, and not the method


def arguments(name, function):
    """A line each, so that a new one only adds a line."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name == "self":
            continue
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name} {'*' if each.kind is each.KEYWORD_ONLY else place} {each.name}{default}"


def names():
    for name, thing in ((name, getattr(vlmo_jax, name)) for name in vlmo_jax.__all__):
        if not inspect.isclass(thing):
            yield from arguments(name, thing)
            continue
        yield name
        for method, function in vars(thing).items():
            public = not method.startswith("_") and f"{name}.{method}" not in INTERNAL
            if public and inspect.isfunction(function):
                yield from arguments(f"{name}.{method}", function)
            elif public and isinstance(function, property):
                yield f"{name}.{method}"
    for name in ("Record", "TrainResult", "Objective"):
        yield from (f"{name}.{field}" for field in getattr(vlmo_jax, name).__annotations__)
    yield from arguments("Column", vlmo_jax.Column)
    yield from (f"Hit.{field}" for field in vlmo_jax.Hit.__annotations__)
    for method in ("visual_tokens", "text_tokens", "fuse", "inverse_temperature"):
        yield from arguments(f"LoadedModel.module.{method}", getattr(Model, method))
    yield from (f"build_index().{field}" for field in Summary.__annotations__)
    yield from (f"LoadedModel.{x}" for x in vars(vlmo_jax.LoadedModel(None, None)) if x[0] != "_")
    for config in pkgutil.iter_modules(vlmo_jax.configs.__path__):
        module = importlib.import_module(f"vlmo_jax.configs.{config.name}")
        yield from arguments(f"configs.{config.name}.get_config", module.get_config)


def flags():
    for verb in VERBS:
        stop = mock.patch.object(Flags, "parse", autospec=True, side_effect=SystemExit)
        with stop as parse, suppress(SystemExit):
            importlib.import_module(f"vlmo_jax.commands.{verb}").main([])
        values = parse.call_args.args[0].values
        for flag in (values[name] for name in values):
            yield f"vlmo {verb} --{flag.name}={flag.default!r}"
            choices = getattr(flag.parser, "enum_values", ())
            yield from (f"vlmo {verb} --{flag.name} takes {choice}" for choice in choices)
    yield from (f"vlmo prepare {format}" for format in READERS | RENDERED)


def surface():
    keys = (f"config.{key}={value!r}" for key, value in flat(vlmo_jax.base_config()).items())
    return [*names(), *flags(), *keys]


def test_the_public_surface_is_the_listed_one():
    promised = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    found = surface()
    assert not promised.difference(found), "This breaks programs written against a release."
    assert promised.issuperset(found), "List what is new in surface.txt. It is then a promise."


if __name__ == "__main__":
    print("\n".join(surface()))
