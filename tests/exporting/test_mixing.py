"""`--mix_with`: the average of a fine-tuned model and its start."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.exporting.models import BERT, MOME, SIGLIP, STACK, VIDEO, VIT, pair, random_bundle
from tests.helpers import with_parts
from vlmo_jax import UserError
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.exporting.mixing import mix
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.pretrained.resize import with_frames, with_image_size, with_text_length


def fine_tuned(start, config, seed=0):
    new = random_bundle(config, seed)
    moved = {path: weight + new.weights[path] / 4 for path, weight in start.weights.items()}
    return replace(new, weights=new.weights | {path: np.array(x) for path, x in moved.items()})


@pytest.mark.parametrize("format", ["vlmo", "transformers"])
def test_the_command_mixes_and_names_what_the_start_lacks(format, vlmo, tmp_path):
    start = random_bundle(with_parts(SIGLIP, "itc"), 1, None)
    tuned = fine_tuned(start, SIGLIP)
    write_export(tuned, tmp_path / "tuned")
    write_export(start, tmp_path / "start")
    options = f"--out={tmp_path}/out", f"--format={format}", f"--mix_with={tmp_path}/start"
    code, printed = vlmo("export", tmp_path / "tuned", *options, "--mix=0.75")
    assert code == 0, printed
    for text in (printed, (tmp_path / "out/README.md").read_text()):
        assert "step 7" in text and "0.75 of the checkpoint's" in text and ": itc_bias." in text

    mixed = read_checkpoint(tmp_path / "out").weights
    assert mixed.pop("itc_bias") == tuned.weights["itc_bias"]
    assert mixed.keys() == start.weights.keys()
    for path, weight in mixed.items():
        assert weight.dtype == np.float32
        expected = np.mean([tuned.weights[path]] * 3 + [start.weights[path]], axis=0)
        np.testing.assert_allclose(weight, expected, atol=1e-6)


@pytest.mark.parametrize("stack", ["stack/", "text_stack/"])
def test_a_start_with_a_tower_that_was_trained_apart_is_refused(stack, vlmo, tmp_path):
    start, other = random_bundle(SIGLIP, 1), random_bundle(SIGLIP, 2).weights
    write_export(fine_tuned(start, SIGLIP), tmp_path / "tuned")
    tower = {path: weight for path, weight in other.items() if path.startswith(stack)}
    write_export(replace(start, weights=start.weights | tower), tmp_path / "other")
    options = f"--out={tmp_path}/out", f"--mix_with={tmp_path}/other"
    code, printed = vlmo("export", tmp_path / "tuned", *options)
    assert code == 1 and f"did not start from: its weights under {stack}" in printed
    assert not (tmp_path / "out").exists()


def test_a_run_mixes_only_with_its_start_or_a_copy_of_it(trained, vlmo, tmp_path):
    run, tuned = shutil.copytree(trained, tmp_path / "run"), read_checkpoint(trained)
    for name, factor in {"start": 0.9, "copy": 0.9, "sibling": 1.1}.items():
        weights = {path: np.array(factor * weight) for path, weight in tuned.weights.items()}
        write_export(replace(tuned, weights=weights), tmp_path / name)

    def export(start):
        return vlmo(
            "export", run, f"--out={tmp_path}/{start}.out", f"--mix_with={tmp_path / start}"
        )

    assert "the run began with random weights" in export("start")[1]
    experiment = json.loads((run / "experiment.json").read_text())
    experiment["init_from"] = str(tmp_path / "start")
    (run / "experiment.json").write_text(json.dumps(experiment))
    assert "start, which has other weights" in export("sibling")[1]
    assert export("start")[0] == export("copy")[0] == 0
    (tmp_path / "start").rename(tmp_path / "moved")
    assert export("moved")[0] == 0


def test_the_ends_are_the_two_models_and_a_frozen_weight_stays():
    tuned, start = random_bundle(SIGLIP), random_bundle(SIGLIP, 1)
    np.testing.assert_equal(mix(tuned, start, 1.0)[0].weights, tuned.weights)
    np.testing.assert_equal(mix(tuned, start, 0.0)[0].weights, start.weights)
    np.testing.assert_equal(mix(tuned, tuned, 0.3)[0].weights, tuned.weights)


def test_the_start_is_resized_as_the_run_resized_it():
    start = random_bundle(VIDEO)
    resized = with_frames(with_text_length(with_image_size(start, 32), 8), 2, "zeros")
    tuned = random_bundle(resized.config, 1)
    np.testing.assert_equal(mix(tuned, start, 0.0)[0].weights, resized.weights)


def test_a_tower_that_the_start_lacks_stays():
    tuned, start = random_bundle(pair(VIT, BERT)), random_bundle(ModelConfig(VIT, None), 1)
    mixed, unmixed = mix(tuned, start, 0.0)
    assert set(unmixed) == tuned.weights.keys() - start.weights.keys()
    np.testing.assert_equal(mixed.weights, tuned.weights | start.weights)


def test_a_lone_towers_projection_is_not_mixed_into_a_new_one():
    start = random_bundle(ModelConfig(replace(VIT, projection=10), None), 1)
    assert "vision_projection/kernel" in mix(random_bundle(pair(VIT, BERT)), start, 0.5)[1]


def test_answer_classes_of_another_list_are_not_mixed():
    config = with_parts(replace(MOME, answers=("yes", "no")), "vqa")
    start = random_bundle(replace(config, answers=("no", "yes")), 1)
    assert set(mix(random_bundle(config), start, 0.5)[1]) == {
        "vqa_head/out/kernel",
        "vqa_head/out/bias",
    }


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (pair(replace(VIT, stack=replace(STACK, heads=4)), BERT), "vision.stack.heads is 2 .* 4"),
        (pair(replace(VIT, stack=replace(STACK, layers=1)), BERT), "vision.stack.layers"),
        (pair(replace(VIT, patch_size=12), BERT), "vision.patch_size"),
        (MOME, "one has a text tower"),
    ],
)
def test_another_architecture_is_refused(config, cause):
    with pytest.raises(UserError, match=f"another architecture: {cause}"):
        mix(random_bundle(pair(VIT, BERT)), random_bundle(config), 0.5)


def test_another_modality_or_vocabulary_is_refused():
    text = random_bundle(ModelConfig(None, BERT))
    with pytest.raises(UserError, match="only pictures"):
        mix(random_bundle(ModelConfig(VIT, None)), text, 0.5)
    with pytest.raises(UserError, match="other words"):
        mix(text, replace(text, tokenizer=learn_tokenizer(["two cats"], 30, 12)), 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mix=0.5"], "needs --mix_with"),
        *((["--mix_with=x", f"--mix={x}"], "from 0 to 1") for x in ("50", "-0.1", "nan", "half")),
    ],
)
def test_a_wrong_share_is_refused_before_anything_is_read(options, message, vlmo, tmp_path):
    code, printed = vlmo("export", "absent", f"--out={tmp_path}/out", *options)
    assert code == 1 and message in printed
