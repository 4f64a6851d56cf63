"""Evaluators, callbacks, early stopping and the best step, through `train`."""

import json
import shutil
from itertools import groupby, islice

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import ROOT, logged, noise_picture, shrink
from vlmo_jax.checkpoints.runs import read_run, saved_step
from vlmo_jax.data import RENDERED, Example, build
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training import best_step
from vlmo_jax.training.validation import BUILT_IN, Validated, Validation


def small_config(data_dir, loss="itc", **settings):
    """With `loss="mlm"` no built-in task gives a score."""
    config = shrink(vlmo_jax.base_config("tiny"), str(data_dir))
    config.update(dataset="toy", tokenizer="learn", augment=False, learning_rate=1e-2, eval_every=2)
    config.model.update(layers=1, vl_layers=0, second_itc=False, text_length=16)
    config.loss[loss] = 1.0
    config.update(settings)
    return config


def scripted(*scores):
    left = iter(scores)
    return lambda model, records: {"mine": next(left), "second": 0}


def steps_in(folder):
    return sorted(int(each.name) for each in folder.iterdir())


def test_evaluators_and_callbacks_on_two_datasets(data_dir, tmp_path):
    seen, models = [], []

    def first_caption(model, records):
        models.append(model)
        assert records[-1] == records[-2:][1] == list(records)[-1]
        return {"x": model.embed_texts(records[0].captions[0])[0, 0], "t2v_r1": -1}

    def stop_at_4(step, metrics):
        seen.append({"step": step, **metrics})
        return np.bool_(step == 4)

    config = small_config(data_dir, dataset="toy,toy_signs", log_every=1, eval_every=4)
    callbacks = [stop_at_4, lambda step, metrics: metrics.clear() or 17]
    result = vlmo_jax.train(config, tmp_path, evaluators=[first_caption], callbacks=callbacks)
    assert (result.step, result.best_step, saved_step(tmp_path)) == (4, 4, 4)
    assert result.history == seen and [line["step"] for line in seen] == [1, 2, 3, 4]

    # The scores are those of the saved weights, by a plain computation on each dataset.
    scores, model = result.scores, vlmo_jax.load(tmp_path)
    recalls = []
    for name in ("toy", "toy_signs"):
        records = list(Dataset(name, data_dir)["val"])
        texts = model.embed_texts([text for each in records for text in each.captions])
        owners = [number for number, each in enumerate(records) for _ in each.captions]
        order = np.argsort(-texts @ model.embed_images([each.frames[0] for each in records]).T)
        found = (order[:, :5] == np.array(owners)[:, None]).any(axis=1)
        assert scores[f"val/{name}/t2v_r5"] == pytest.approx(100 * found.mean())
        assert scores[f"val/{name}/x"] == pytest.approx(texts[0, 0], abs=1e-5)
        recalls += [scores[f"val/{name}/{way}_r{k}"] for way in ("t2v", "v2t") for k in (1, 5, 10)]
    assert scores["val/headline"] == pytest.approx(np.mean(recalls))
    assert scores["val/t2v_r1"] == pytest.approx(np.mean(recalls[::6]))
    assert (scores["val/visuals"], scores["val/first_caption/t2v_r1"]) == (48, -1)
    np.testing.assert_allclose(models[0].embed_texts("a"), model.embed_texts("a"), atol=1e-5)


def test_genres_match_as_in_the_loss_and_a_best_counted_otherwise_is_scored_again(
    tmp_path, monkeypatch
):
    genres, examples = ["red circle", "blue square", "green", "RED circle"], []
    for number in range(40):
        noise_picture(number).save(file := tmp_path / f"{number}.png")
        split = "val" if number < 24 else "train"
        examples.append(Example(file.name, split, [file], [genres[number % 4]]))
    build(examples.copy, "toy", str(tmp_path))
    config, workdir = small_config(tmp_path, steps=2, learning_rate=0.0), tmp_path / "run"
    with monkeypatch.context() as earlier:
        earlier.setattr(best_step, "COUNTING", 1)
        earlier.setattr(Validation, "__call__", lambda *_: Validated({"toy": {}}, 1.0, BUILT_IN))
        vlmo_jax.train(config, workdir)
    # The weights never change, so step 4 could win only against the score of the other kind.
    config.steps = 4
    result, model = vlmo_jax.train(config, workdir), vlmo_jax.load(workdir)
    assert result.best_step == 2 and result.scores.items() <= result.history[-1].items()

    records = list(Dataset("toy", tmp_path)["val"])
    captions = np.array([each.captions[0].lower() for each in records])
    pictures = model.embed_images([each.frames[0] for each in records])
    scores = model.embed_texts(captions.tolist()) @ pictures.T
    for way, matrix in {"t2v": scores, "v2t": scores.T}.items():
        expected = 100 * np.mean(captions[matrix.argmax(axis=1)] == captions)
        assert result.scores[f"val/{way}_r1"] == pytest.approx(expected)


@pytest.mark.slow
def test_an_evaluator_picks_the_best_and_patience_survives_a_resume(data_dir, tmp_path, capsys):
    config = small_config(data_dir, "mlm", steps=20, patience=3)
    evaluators = [scripted(1, 5, 5, 2, 4), lambda model, records: {"bad": float("nan")}]
    vlmo_jax.train(config, tmp_path, evaluators=evaluators, callbacks=[lambda step, _: step == 8])
    result = vlmo_jax.train(config, tmp_path, evaluators=evaluators)
    assert (result.step, result.best_step) == (10, 4)
    assert result.scores == {"val/mine": 5, "val/second": 0, "val/headline": 5}
    assert [line["val/mine"] for line in result.history] == [1, 5, 5, 2, 4]
    assert steps_in(tmp_path / "best") == [4] and steps_in(tmp_path / "checkpoints") == [8, 9, 10]

    assert vlmo_jax.train(config, tmp_path, evaluators=evaluators) == result
    assert "stopped early at step 10. Raise patience" in capsys.readouterr().out


@pytest.mark.parametrize("keep", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_blow_up_on_the_last_step_is_not_kept_and_costs_nothing(keep, data_dir, tmp_path):
    """The step's own loss is finite, and its weights even get the best score."""
    config = small_config(data_dir, "mlm", keep_checkpoints=keep)
    vlmo_jax.train(config, tmp_path, evaluators=[scripted(1, 2, 3)])
    good = steps_in(tmp_path / "checkpoints")
    config.update(steps=7, learning_rate=1e30)
    with pytest.raises(vlmo_jax.UserError, match="not finite after step 7"):
        vlmo_jax.train(config, tmp_path, evaluators=[scripted(4)])
    assert steps_in(tmp_path / "checkpoints") == good and steps_in(tmp_path / "best") == [6]


@pytest.mark.parametrize("given", [{"evaluators": len}, {"callbacks": ["stop"]}])
def test_what_is_no_list_of_functions_is_refused_at_once(given, data_dir, tmp_path):
    with pytest.raises(vlmo_jax.UserError, match="must be a list of functions"):
        vlmo_jax.train(small_config(data_dir), tmp_path / "run", **given)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_evaluator_that_returns_a_number_or_another_score_is_refused(data_dir, tmp_path):
    config = small_config(data_dir, "mlm", steps=2)
    with pytest.raises(vlmo_jax.UserError, match="must return a dict of names and numbers"):
        vlmo_jax.train(config, tmp_path / "number", evaluators=[lambda model, records: 0.5])
    vlmo_jax.train(config, tmp_path / "run", evaluators=[scripted(1)])
    config.steps = 4
    with pytest.raises(vlmo_jax.UserError, match="best by mine, and this run would choose by new"):
        vlmo_jax.train(config, tmp_path / "run", evaluators=[lambda model, records: {"new": 2}])


@pytest.mark.slow
def test_a_run_that_a_callback_stopped_goes_on_bitwise(data_dir, tmp_path):
    vlmo_jax.train(small_config(data_dir), start := tmp_path / "start")
    config = small_config(data_dir, init_from=str(start))
    vlmo_jax.train(config, unbroken := tmp_path / "unbroken")
    for stop in (0, 2, 6):
        result = vlmo_jax.train(config, tmp_path / "run", callbacks=[lambda s, _, n=stop: s == n])
        assert result.step == saved_step(tmp_path / "run") == stop
    assert logged(tmp_path / "run") == logged(unbroken)
    np.testing.assert_equal(read_run(tmp_path / "run").weights, read_run(unbroken).weights)


@pytest.mark.slow
def test_a_changed_val_split_is_refused_until_the_best_is_put_aside(tmp_path):
    splits = groupby(RENDERED["scenes"](0), lambda example: example.split)
    examples = [example for _, each in splits for example in islice(each, 100)]
    build(examples.copy, "toy", str(tmp_path))
    config, workdir = small_config(tmp_path), tmp_path / "run"
    vlmo_jax.train(config, workdir)

    examples.remove(next(each for each in examples if each.split == "val"))
    build(examples.copy, "toy", str(tmp_path), overwrite=True)
    config.steps = 8
    with pytest.raises(vlmo_jax.UserError, match="toy/val has changed since step"):
        vlmo_jax.train(config, workdir)
    (workdir / "best").rename(workdir / "old_best")
    result = vlmo_jax.train(config, workdir)
    assert (result.best_step, result.scores["val/visuals"]) == (8, 99)


@pytest.mark.slow
def test_a_format_1_workdir_trains_on_and_its_best_step_is_scored_again(tmp_path, monkeypatch):
    stored = ROOT / "tests/stored/format_1"
    workdir, config = shutil.copytree(stored / "workdir", tmp_path / "run"), vlmo_jax.base_config()
    (workdir / "best/2/notes/metadata").write_text('{"score": 1000.0}')  # as of an easier split
    saved = json.loads((workdir / "experiment.json").read_text())
    config.update_from_flattened_dict({k: v for k, v in saved.items() if not isinstance(v, list)})
    config.update(data_dir=str(stored), steps=4)

    # Step 2 really scores 75, so a step that scores 76 has to take its place.
    monkeypatch.setattr(
        Validation, "__call__", lambda self, params: Validated({"signs": {}}, 76.0, BUILT_IN)
    )
    result = vlmo_jax.train(config, workdir)
    assert [line["step"] for line in result.history] == [2, 4]
    assert result.best_step == read_run(workdir, best=True).step == 4
