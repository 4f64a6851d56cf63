"""The library's messages go through one logger, which a notebook can silence."""

import logging

import jax
import pytest

import vlmo_jax
from tests.helpers import toy_config
from vlmo_jax.console import log
from vlmo_jax.distributed.hosts import only_the_leader_speaks


@pytest.fixture
def logger():
    yield logging.getLogger("vlmo_jax")
    log.setLevel(logging.INFO)


@pytest.mark.parametrize(
    "level, printed",
    [
        ("INFO", ("news\n", "warning: mind\n")),
        ("WARNING", ("", "warning: mind\n")),
        ("ERROR", ("", "")),
    ],
)
def test_the_level_chooses_what_is_printed(level, printed, logger, capsys):
    logger.setLevel(level)
    log.info("news")
    logging.getLogger("vlmo_jax.models.hardware").warning("mind")
    assert capsys.readouterr() == printed


def test_a_silenced_run_prints_nothing(trained, data_dir, tmp_path, logger, capsys, monkeypatch):
    capsys.readouterr()
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # which would get a progress bar
    logger.setLevel("ERROR")
    assert vlmo_jax.train(toy_config(data_dir), tmp_path).step == 6
    assert capsys.readouterr() == ("", "")


def test_other_hosts_are_quiet_only_while_they_train(capsys, monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    with only_the_leader_speaks():
        log.info("during")
    log.info("after")
    assert capsys.readouterr().out == "after\n"
