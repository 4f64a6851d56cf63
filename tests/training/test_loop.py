import shutil
import signal

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import logged, toy_config
from vlmo_jax.checkpoints.runs import BEST, read_run, saved_step
from vlmo_jax.training.logs import Logger


def assert_same_run(workdir, unbroken):
    assert logged(workdir) == logged(unbroken)
    np.testing.assert_equal(read_run(workdir).weights, read_run(unbroken).weights)


def test_what_a_run_leaves(trained):
    lines = logged(trained)
    assert [line["step"] for line in lines] == [2, 4, 6]
    for line in lines:
        assert line["loss"] == pytest.approx(line["itc"] + line["itm"] + line["mlm"] / 4)
    assert lines[-1]["val/visuals"] == 24
    assert (saved_step(trained), saved_step(trained, BEST)) == (6, 6)
    log_scale = read_run(trained).weights["itc_log_scale"]
    assert lines[-1]["temperature"] == pytest.approx(np.exp(-log_scale))
    assert "stack/layer_1/vl/up/kernel" in (trained / "parameters.txt").read_text()
    assert b"val/t2v_r1" in next((trained / "tensorboard").iterdir()).read_bytes()


def test_a_crashed_run_resumes_bitwise_even_when_profiled(trained, data_dir, tmp_path):
    """Its last save and its last log line are both cut short, and step 3 is inside a log window."""
    workdir = shutil.copytree(trained, tmp_path / "run")
    (workdir / "checkpoints/6").rename(workdir / "checkpoints/6.orbax-checkpoint-tmp")
    (workdir / "metrics.jsonl").write_bytes((trained / "metrics.jsonl").read_bytes()[:-9])
    assert saved_step(workdir) == 3
    vlmo_jax.train(toy_config(data_dir), workdir, profile="5:5")
    assert_same_run(workdir, trained)
    assert next((workdir / "tensorboard").rglob("*.xplane.pb")).stat().st_size


def test_a_signal_saves_and_the_rest_is_bitwise_the_same(trained, data_dir, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        write = Logger.write
        patch.setattr(
            Logger, "write", lambda *a: write(*a) or (a[1] == 4 and signal.raise_signal(15))
        )
        with pytest.raises(KeyboardInterrupt):
            vlmo_jax.train(toy_config(data_dir), tmp_path)
    assert saved_step(tmp_path) == 5
    vlmo_jax.train(toy_config(data_dir), tmp_path)
    assert_same_run(tmp_path, trained)


def test_a_finished_run_is_left_alone(trained, data_dir, capsys):
    before = (trained / "metrics.jsonl").read_bytes()
    result = vlmo_jax.train(toy_config(data_dir), trained)
    assert (result.step, result.best_step) == (6, 6)
    assert [line["step"] for line in result.history] == [2, 4, 6]
    assert result.scores == {k: v for k, v in logged(trained)[-1].items() if k.startswith("val/")}
    assert "already at step 6" in capsys.readouterr().out
    assert (trained / "metrics.jsonl").read_bytes() == before


def test_another_config_may_not_resume(trained, data_dir):
    config = toy_config(data_dir)
    config.update(seed=1, batch_size=4, log_every=1)
    told = "batch_size: 8 -> 4\n  seed: 0 -> 1\nPass --config.batch_size=8 --config.seed=0 to"
    with pytest.raises(vlmo_jax.UserError, match=told):
        vlmo_jax.train(config, trained)


def test_another_config_may_not_replace_a_best_checkpoint(trained, data_dir, tmp_path):
    workdir, config = shutil.copytree(trained, tmp_path / "run"), toy_config(data_dir)
    shutil.rmtree(workdir / "checkpoints")
    config.seed = 1
    with pytest.raises(vlmo_jax.UserError, match="another config"):
        vlmo_jax.train(config, workdir)


def test_a_start_that_training_does_not_beat_stays_the_best(trained, data_dir, tmp_path, vlmo):
    config = toy_config(data_dir)
    config.update(init_from=str(trained), steps=1)
    config.optimizer.warmup = 1.0  # so the one step has a rate of 0
    vlmo_jax.train(config, tmp_path)
    assert (saved_step(tmp_path, "best"), saved_step(tmp_path)) == (0, 1)
    first, last = logged(tmp_path)
    assert first["step"] == 0 and first["val/headline"] == last["val/headline"]

    code, output = vlmo("export", f"{tmp_path}:best", f"--out={tmp_path}/export")
    assert code == 0 and "no step scored better on val than step 0" in output
    assert "It holds step 0 (the weights that the run started from" in output
    assert "| Checkpoint | step 0 (" in (tmp_path / "export/README.md").read_text()


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(trained, data_dir, tmp_path):
    workdir, config = shutil.copytree(trained, tmp_path / "run"), toy_config(data_dir)
    config.update(learning_rate=1e30, steps=12, checkpoint_every=1, keep_checkpoints=1)
    with pytest.raises(vlmo_jax.UserError, match="not finite at step 8"):
        vlmo_jax.train(config, workdir)
    # Step 7's loss was finite, but the weights that it left were not fit to keep.
    assert saved_step(workdir) == 6
    np.testing.assert_equal(read_run(workdir).weights, read_run(trained).weights)
