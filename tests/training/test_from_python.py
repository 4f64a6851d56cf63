import copy
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import vlmo_jax
from tests.helpers import ROOT, logged, noise_picture
from vlmo_jax import UserError
from vlmo_jax.commands.configs import read_config
from vlmo_jax.configs import finetune
from vlmo_jax.data import prepare
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.start import read_sources


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [{"image": noise_picture(n), "caption": f"a red {'circle ' * n}"} for n in range(12)]
    return prepare(rows, "shop", holdout="val:0.3", data_dir=tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture(scope="module")
def trained():
    return ROOT / "tests" / "stored" / "format_2" / "workdir"


@pytest.fixture(scope="module")
def model(trained):
    return vlmo_jax.load(trained)


def tuning(data, start, **keys):
    config = finetune.get_config()
    config.dataset, config.init_from = data, start
    config.update(steps=4, batch_size=4, log_every=1, eval_every=0, **keys)
    return config


def test_a_config_takes_a_dataset_and_a_model_and_stays_light(data, model, trained):
    config = copy.deepcopy(tuning(data, model, data_dir=trained))
    settings = read_settings(config)
    assert (settings.dataset, settings.data_dir) == ("shop", str(data.folder.parents[1]))
    held, stored = read_sources(settings), read_sources(read_settings(tuning(data, trained)))
    assert held.config == stored.config and held.tokenizer.to_json() == stored.tokenizer.to_json()
    np.testing.assert_equal(held.weights, stored.weights)
    assert len(str(config)) < 10_000
    config.dataset = "other"
    assert read_settings(config).data_dir == str(trained)


def test_a_models_name_follows_its_weights(data, model, trained):
    params = model.params
    params["itc_log_scale"] += 1e-3
    names = [tuning(data, x).init_from for x in (vlmo_jax.load(trained), model.with_params(params))]
    assert names[0] == tuning(data, model).init_from != names[1]


def test_what_is_no_dataset_or_model_is_refused(data):
    config = read_config("finetune")
    for key, value in ("dataset", [{"image": "a.png"}]), ("dataset", data["val"]), ("init_from", 3):
        with pytest.raises(UserError, match="is what `vlmo_jax"):
            config[key] = value


@pytest.mark.slow
def test_objects_train_and_resume_as_their_names_do(data, model, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cached = {"cache_frozen": True, "optimizer": {"freeze_layers": 1}}
    before = jax.tree.map(np.array, model.params)
    by_name = tuning("shop", str(trained), data_dir=data.data_dir, **cached)
    vlmo_jax.train(by_name, tmp_path / "named")
    entries = sorted((tmp_path / "cache").rglob("*"))

    stop = [lambda step, metrics: step == 2]
    assert vlmo_jax.train(tuning(data, model, **cached), tmp_path / "run", callbacks=stop).step == 2
    other = model.with_params(jax.tree.map(lambda leaf: leaf * 1.01, model.params))
    with pytest.raises(UserError, match="init_from: 'the loaded model"):
        vlmo_jax.train(tuning(data, other, **cached), tmp_path / "run")
    vlmo_jax.train(tuning(data, vlmo_jax.load(trained), **cached), tmp_path / "run")

    assert logged(tmp_path / "run") == logged(tmp_path / "named")
    assert entries and sorted((tmp_path / "cache").rglob("*")) == entries
    np.testing.assert_equal(jax.device_get(model.params), before)
    stored = json.loads((tmp_path / "run" / "experiment.json").read_text())
    assert (stored["dataset"], stored["data_dir"]) == ("shop", data.data_dir)

    vlmo_jax.train(tuning(data, other, **cached), tmp_path / "other")
    assert len(list((tmp_path / "cache").rglob("*"))) > len(entries)


SCRIPT = """
import sys
import numpy as np
import vlmo_jax
from vlmo_jax.configs import finetune
from vlmo_jax.data import prepare

class Brightness(vlmo_jax.Feature):
    def read(self, sample):
        return {"brightness": sample.row["frames"].mean(dtype=np.float32)}

class Own(vlmo_jax.Objective):
    name, inputs = "own", (vlmo_jax.Pictures(), Brightness())

    def row_losses(self, model, batch, keys):
        return batch.brightness

print("the script runs")
rows = [{"image": np.full((9, 9, 3), 20 * n, np.uint8), "caption": "a " * n} for n in range(1, 9)]
config = finetune.get_config()
config.dataset, config.init_from = prepare(rows, "a", data_dir="data"), vlmo_jax.load(sys.argv[1])
config.update(steps=2, batch_size=4, workers=2)
assert vlmo_jax.train(config, "run", objectives=[(1, Own())]).history[-1]["own"] > 0
"""


@pytest.mark.slow
def test_a_script_with_data_workers_needs_no_guard(trained, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", str(trained)]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=600)
    assert output.count("the script runs") == 1
