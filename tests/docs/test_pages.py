"""What a page names exists: each command, flag, config key, function, file and heading."""

import ast
import importlib
import re
import tomllib
from contextlib import suppress
from functools import cache
from unittest import mock

import pytest

import vlmo_jax
from tests.docs import pages
from tests.helpers import ROOT
from vlmo_jax.commands import VERBS
from vlmo_jax.commands.configs import parse_with_config
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.data import READERS, RENDERED
from vlmo_jax.experiment.config import flat

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=pages.name)
KEYS = flat(vlmo_jax.base_config()).keys()
GROUPS = {key.partition(".")[0] for key in KEYS if "." in key}
FILE_TYPES = ("json", "py", "safetensors", "onnx")


class Parsed(Exception):
    """Stops a command once it has read its arguments."""


def parse(command):
    """Runs a command's own parser, and nothing after it. Returns what the parser gave."""
    verb, *arguments = command
    module = importlib.import_module(f"vlmo_jax.commands.{verb}")
    owner, parser = (Flags, Flags.parse)
    if hasattr(module, "parse_with_config"):
        owner, parser = module, parse_with_config

    def parse_and_stop(*args, **kwargs):
        raise Parsed(parser(*args, **kwargs))

    with mock.patch.object(owner, parser.__name__, parse_and_stop), pytest.raises(Parsed) as stop:
        module.main(arguments)
    return stop.value.args[0]


@cache
def flags_of(verb):
    with (
        mock.patch.object(Flags, "parse", autospec=True, side_effect=Parsed) as parser,
        suppress(Parsed),
    ):
        importlib.import_module(f"vlmo_jax.commands.{verb}").main([])
    return {"help", *parser.call_args.args[0].values}


def runnable(page):
    """A page may stand for a number with N or I."""
    for command in pages.commands(page):
        if not {"--help", "--version"}.intersection(command):
            yield [re.sub(r"=[NI]$", "=1", argument) for argument in command]


def test_a_wrong_command_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```\nX=1 python train.py --config=demo \\\n  --config.stpes=1 --workdir=w\n```"
    )
    (command,) = pages.commands(page)
    with pytest.raises(vlmo_jax.UserError, match="stpes"):
        parse(command)


@each_page
def test_commands_parse(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command in runnable(page):
        parsed = parse(command)
        if command[0] == "prepare":
            assert parsed[0] in READERS | RENDERED, command


@each_page
def test_commands_in_the_text_have_their_flags(page):
    for span in pages.code_spans(page):
        if match := re.fullmatch(r"vlmo ([a-z]+)( .*)?", span):
            assert match[1] in VERBS, span
            assert set(re.findall(r" --(\w+)", span)) <= flags_of(match[1]), span


@each_page
def test_config_keys_exist(page):
    for span in pages.code_spans(page):
        assert set(re.findall(r"--config\.([a-z_.\d]+)", span)) <= KEYS, span
        match = re.fullmatch(r"([a-z_]+)\.([a-z_\d]+)(=.*)?", span)
        if not match or match[1] not in GROUPS or match[2] in FILE_TYPES:
            continue
        of_a_model = match[1] == "model" and match[2] in model_attributes()
        assert of_a_model or f"{match[1]}.{match[2]}" in KEYS, span


@cache
def model_attributes():
    """In Python, `model` is a loaded model, or the Flax module that an objective is given."""
    from vlmo_jax.models.model import Model

    return {"report", *dir(vlmo_jax.LoadedModel), *dir(Model)}


@each_page
def test_make_targets_extras_and_scripts_exist(page):
    targets = re.findall(r"^(\w[\w.-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for line in pages.shell_lines(page) + pages.code_spans(page):
        assert set(re.findall(r"(?:^|&& )make ([a-z][\w.-]*)", line)) <= set(targets), line
        for extras in re.findall(r"pip install .*\.\[([\w,-]+)\]", line):
            assert set(extras.split(",")) <= project["optional-dependencies"].keys(), line
        for path in re.findall(r"(?:python|pytest) ((?:benchmarks|docs|examples|tests)/\S*)", line):
            assert (ROOT / path).exists(), line


@each_page
def test_python_names_are_public(page):
    for block in pages.blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "vlmo_jax":
                assert node.attr in vlmo_jax.__all__


def test_the_python_page_covers_every_public_name():
    spans = pages.code_spans(ROOT / "docs/python.md")
    named = {word for span in spans for word in re.findall(r"\w+", span)}
    classes = vlmo_jax.LoadedModel, vlmo_jax.Index
    methods = {name for each in classes for name in vars(each) if not name.startswith("_")}
    assert not {*vlmo_jax.__all__, *methods} - named


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: vlmo_jax\.(\w+)$", text, re.M)) == sorted(vlmo_jax.__all__)


@each_page
def test_links_resolve(page):
    for target, code in pages.links(page):
        if target.startswith("https://"):
            continue
        path, _, anchor = target.partition("#")
        file = (page.parent / path).resolve() if path else page
        assert file.is_file(), target  # the site has no page for a folder
        if anchor:
            assert anchor in pages.anchors(file), target
        if file.suffix == ".py" and code.isidentifier():
            assert re.search(rf"(def|class) {code}\b|^{code}\b", file.read_text(), re.M), code
