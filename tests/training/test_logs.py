"""The workdir's files, the log and the warnings, without a training step."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import logged, micro_model, random_params, samples_of, toy_config
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.data import Example, build
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training import logs
from vlmo_jax.training.collapse import TemperatureWatch, warn_if_at_chance
from vlmo_jax.training.data_warnings import warn_about_data
from vlmo_jax.training.log_files import LogFiles, read_history
from vlmo_jax.training.workdir import check_free

THEIRS = [
    "tokenizer.json",
    "metrics.jsonl",
    "config.json",
    "experiment.json",
    "start.json",
    "parameters.txt",
    "inputs.png",
    "checkpoints/100/model.pt",
    "best/model.pt",
    "best",
    ".lock",
]


@pytest.mark.parametrize("name", THEIRS)
def test_training_replaces_no_file_of_the_users(name, data_dir, tmp_path):
    (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text('{"mine": 1}')
    before = set(tmp_path.rglob("*"))
    with pytest.raises(vlmo_jax.UserError, match=f"would replace its {name.split('/')[0]}"):
        vlmo_jax.train(toy_config(data_dir), tmp_path)
    assert file.read_text() == '{"mine": 1}' and set(tmp_path.rglob("*")) == before


def test_a_workdir_may_hold_other_files_and_every_name_that_a_run_writes_is_guarded(
    trained, tmp_path
):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "checkpoints").mkdir()
    check_free(tmp_path)
    assert {each.name for each in trained.iterdir()} <= {
        "tensorboard",
        *(name.split("/")[0] for name in THEIRS),
    }


def test_a_resumed_log_drops_only_what_comes_again(tmp_path):
    lines = [json.dumps({"step": step}) + "\n" for step in (0, 2, 4)]
    (tmp_path / "metrics.jsonl").write_text(f'{lines[0]}my note\n{lines[1]}{lines[2]}{{"step": 6')
    LogFiles(tmp_path, start=2).close()
    assert (tmp_path / "metrics.jsonl").read_text() == f"{lines[0]}my note\n{lines[1]}"
    assert read_history(tmp_path, 2) == [{"step": 0}, {"step": 2}]
    LogFiles(tmp_path, start=0).close()
    assert (tmp_path / "metrics.jsonl").read_text() == "my note\n"


def test_utilisation_is_a_share_even_when_the_peak_was_measured_too_low(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(logs, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    logger, shares = logs.Logger(tmp_path, 0, 3, 8, {}), []
    for step, seconds in enumerate([4.0, 0.5, 1.0], start=1):
        clock.now += seconds
        logger.add(step, {"loss": 1.0}, least_seconds=1.0)
        logger.write(step, line := logger.close_window())
        logger.restart_clock()
        shares.append(line["utilisation"])
    logger.close()
    assert shares == [0.25, 1.0, 0.5] and len(logged(tmp_path)) == 3


@pytest.mark.parametrize("collapsed", [1e-4, 20.0])
def test_a_collapsed_temperature_is_told_once_unless_it_is_fixed(collapsed, capsys):
    config = micro_model()
    model, params = Model(config, choose_compute("float32")), random_params(config)

    def at(temperature):
        return params | {"itc_log_scale": np.float32(-np.log(temperature))}

    watch = TemperatureWatch(model, at(0.07))
    assert watch(1, at(0.0085))["temperature"] == pytest.approx(0.0085)
    TemperatureWatch(model, at(collapsed))(1, at(collapsed))
    assert not capsys.readouterr().err
    watch(2, at(collapsed))
    watch(3, at(collapsed))
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"at step 2 the temperature has collapsed to {collapsed:.3g}" in warning


def test_a_loss_at_chance_is_told(capsys):
    for metrics in {"itc": 3.2, "sigmoid": 4.0}, {"mlm": 9.0}, {"itc": 3.46}, {"sigmoid": 4.4}:
        warn_if_at_chance(metrics, batch_size=32)
    softmax, sigmoid = capsys.readouterr().err.splitlines()
    assert "Its itc loss is 3.46, and guessing gives 3.47" in softmax
    assert "Its sigmoid loss is 4.40, and guessing gives 4.45" in sigmoid


def test_text_that_the_tokenizer_cannot_read_is_told(trained, data_dir, tmp_path, capsys):
    captions = ["a red circle", "a blue square", "a red square", "红色的圆"]
    examples = [Example(str(n), "train", [], [text]) for n, text in enumerate(captions)]
    build(examples.copy, "mixed", str(tmp_path))
    for name, folder in [("toy", data_dir), ("mixed", str(tmp_path))]:
        samples = samples_of(Dataset(name, folder)["train"], ["mlm"])
        warn_about_data(toy_config(data_dir), [samples], read_run(trained))
    output = capsys.readouterr().err
    assert output.count("cannot read") == 1
    assert "cannot read about 25.0% of the captions in mixed/train, such as '红色的圆'" in output
