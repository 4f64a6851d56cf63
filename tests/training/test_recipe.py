"""The stages and tasks, each started from the one before."""

import importlib
import json
from dataclasses import replace

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import (
    logged,
    micro_model,
    noise_picture,
    shrink,
    start_of,
    toy_config,
)
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.objectives.mim import CODEBOOK, MaskedImageModelling
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.run import Run


def tiny(name, data_dir, **values):
    config = shrink(
        importlib.import_module(f"vlmo_jax.configs.{name}").get_config("tiny"), data_dir
    )
    config.update(values)
    return config


@pytest.fixture(scope="module")
def stages(tmp_path_factory, data_dir):
    first, second = tmp_path_factory.mktemp("stage1"), tmp_path_factory.mktemp("stage2")
    config = tiny("vlmo_stage1", data_dir, dataset="toy_images")
    config.model.update(relative_bias=True, layer_scale=0.1, codebook_size=8)
    vlmo_jax.train(config, first)
    vlmo_jax.train(tiny("vlmo_stage2", data_dir, dataset="toy_text", init_from=str(first)), second)
    return first, second


def test_stage_2_leaves_attention_and_the_vision_expert_bitwise_alone(stages):
    before, after = (read_run(stage).weights for stage in stages)
    assert {path.split("/")[0] for path in before.keys() - after.keys()} == {
        "mim_head",
        "patch_embedding",
    }
    changed = {p for p in before.keys() & after.keys() if before[p].tobytes() != after[p].tobytes()}
    assert changed == {"stack/norm/scale", "stack/norm/bias"}
    assert after["stack/layer_0/language/up/bias"].any() and after["relative_bias/text"].any()
    assert [set(logged(stage)[0]) & {"mim", "mlm"} for stage in stages] == [{"mim"}, {"mlm"}]


def test_frozen_parameters_cost_no_optimizer_state_and_no_gradient_work(
    trained, data_dir, tmp_path
):
    def cost(freeze_layers):
        config = importlib.import_module("vlmo_jax.configs.finetune").get_config()
        config.update(dataset="toy", data_dir=data_dir, init_from=str(trained), batch_size=8)
        config.optimizer.freeze_layers = freeze_layers
        run = Run(config, tmp_path)
        state, _ = run.first_state()
        batch = next(batches := run.batches(state))
        batches.close()
        return set(state.optimizer[1][0].mu), run.step.lower(state, batch, 0).cost_analysis()[
            "flops"
        ]

    (_, everything), (paths, top_only) = cost(0), cost(2)
    assert {path.split("/")[0] for path in paths} == {
        "stack",
        "itc_log_scale",
        "text_projection",
        "vision_projection",
    }
    assert not any("layer_" in path for path in paths)
    assert top_only < 0.45 * everything


def test_stage_3_reports_what_is_loaded_resized_fresh_and_dropped(stages, data_dir):
    config = toy_config(data_dir)
    config.update(init_from=str(stages[1]), image_size=24)
    bundle, report = start_of(config)
    assert set(report.loaded) == set(read_run(stages[1]).weights)
    assert (report.resized, report.dropped) == (("relative_bias/image",), ())
    assert "stack/layer_1/vl, text_projection" in str(report)
    assert not any("attention" in path or "language" in path for path in report.fresh)
    assert bundle.config.text.length == len(bundle.tokenizer("a").tokens) == 16

    config.model.heads = 4
    with pytest.raises(vlmo_jax.UserError, match=r"model\.heads is 4, but .* has 2"):
        start_of(config)


@pytest.mark.slow
def test_pairs_and_plain_text_train_in_one_run(data_dir, tmp_path):
    config = toy_config(data_dir)
    config.update(dataset="toy:1,toy_text:1", log_every=1, eval_every=0)
    vlmo_jax.train(config, tmp_path)
    assert ["itc" in line for line in logged(tmp_path)] == [True, False] * 3


def test_vqa(trained, data_dir, tmp_path, vlmo):
    vlmo_jax.train(tiny("vlmo_vqa", data_dir, dataset="toy", init_from=str(trained)), tmp_path)
    files = f"--output={tmp_path}/s.json", f"--predictions={tmp_path}/p.json"
    flags = f"--checkpoint={tmp_path}", "--dataset=toy", f"--data_dir={data_dir}"
    assert vlmo("eval", *flags, "--task=vqa", *files)[0] == 0

    model, records = vlmo_jax.load(tmp_path), Dataset("toy", data_dir)["test"]
    asked = [(q, model.answer(r.frames[0], q.text)) for r in records for q in r.questions]
    predictions = [{"question_id": question.id, "answer": answer} for question, answer in asked]
    accuracy = 100 * np.mean([question.answer == answer for question, answer in asked])
    assert json.loads((tmp_path / "p.json").read_text()) == predictions
    assert json.loads((tmp_path / "s.json").read_text()) == {
        "accuracy": accuracy,
        "questions": 96,
        "step": 6,
    }
    assert "needs a dual encoder" in vlmo("eval", *flags)[1]
    with pytest.raises(vlmo_jax.UserError, match=r"trained with loss\.itm"):
        model.match(noise_picture(), "a")


def test_nlvr2(trained, data_dir, tmp_path, vlmo):
    config = tiny("vlmo_nlvr2", data_dir, dataset="toy_pairs", init_from=str(trained), eval_every=6)
    weights = start_of(config)[0].weights
    np.testing.assert_array_equal(weights["second_image_type"], weights["vision_type"])
    vlmo_jax.train(config, tmp_path)
    flags = "eval", f"--checkpoint={tmp_path}:best", "--task=nlvr2", f"--data_dir={data_dir}"
    vlmo(*flags, "--dataset=toy_pairs", "--split=val", f"--predictions={tmp_path}/p.json")
    guesses = [each["label"] for each in json.loads((tmp_path / "p.json").read_text())]
    labels = [record.label for record in Dataset("toy_pairs", data_dir)["val"]]
    assert logged(tmp_path)[-1]["val/accuracy"] == 100 * np.mean(np.equal(guesses, labels))
    assert "needs pairs of pictures" in vlmo(*flags, "--dataset=toy")[1]


def test_the_codebook_finds_the_patches_that_pictures_are_made_of():
    rng = np.random.default_rng(0)
    shades = np.kron(rng.choice([0, 255], (40, 1, 2, 2, 1)), np.ones((8, 8, 3)))
    frames = np.abs(shades - rng.integers(9, size=shades.shape)).astype(np.uint8)
    batches = [vlmo_jax.Batch({"frames": frames, "masked_patches": 0})]
    config = replace(micro_model(), codebook_size=2)
    codebook = MaskedImageModelling().fit(config, batches, rng)[CODEBOOK]
    np.testing.assert_allclose(np.sort(codebook, axis=0).T, [[-0.969, 0.969]] * 192, atol=0.02)
