"""Freezing, locking, LoRA, averaging and the cache of frozen layers, on a tiny pair of towers."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from scipy.special import expit

import vlmo_jax
from tests.helpers import logged, micro_model, noise_picture, random_batch, random_weights
from tests.models.test_scene_text import reading, scene_text
from tests.models.test_space_time import with_time
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.configs import finetune
from vlmo_jax.experiment.cached_layers import cached_layers
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.freezing import optimizer_config
from vlmo_jax.experiment.optimizer import trainable
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.model import CachedLayers, Model
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache
from vlmo_jax.training.run import Run

STACK = StackConfig(width=8, layers=2, heads=2, mlp_width=16)
TOWERS = ModelConfig(
    VisionConfig(STACK, 16, 8, projection=8),
    TextConfig(STACK, 60, 20, projection=8),
    dual_encoder=True,
    logit_bias=True,
)
# The scales, such as the layer norms', lie around 1. Around 0, all texts would get nearly the
# same vector, and gradients would be mostly rounding error.
WEIGHTS = {
    path: weight + 1 if path.endswith("scale") else weight
    for path, weight in random_weights(TOWERS).items()
}


@pytest.fixture(scope="module")
def start(tmp_path_factory, data_dir):
    captions = [record.captions[0] for record in Dataset("toy", data_dir)["train"]]
    folder = tmp_path_factory.mktemp("start") / "export"
    write_export(Bundle(TOWERS, WEIGHTS, learn_tokenizer(captions, 60, 20)), folder)
    return folder


@pytest.fixture
def config(start, data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    config = finetune.get_config()
    config.update(init_from=str(start), dataset="toy", data_dir=data_dir, augment=False)
    config.update(batch_size=8, steps=6, log_every=1, eval_every=0, learning_rate=1e-2)
    return config


def changed(workdir):
    weights = read_run(workdir).weights
    return {path: w - WEIGHTS[path] for path, w in weights.items() if (w != WEIGHTS[path]).any()}


def test_lora_with_a_locked_tower_and_the_sigmoid_loss(config, start, tmp_path, capsys):
    config.loss.update(itc=0.0, sigmoid=1.0)
    config.lora.rank, config.optimizer.lock = 2, "vision"
    vlmo_jax.train(config, tmp_path / "run")
    assert "optimizer.lock=vision freezes" in "".join(capsys.readouterr())

    changes = changed(tmp_path / "run")
    in_layers = {path for path in changes if path.startswith("text_stack/")}
    assert changes.keys() - in_layers == {"text_projection/kernel", "itc_log_scale", "itc_bias"}
    assert len(in_layers) == 2 * 6
    assert all(np.linalg.matrix_rank(changes[path], tol=1e-5) == 2 for path in in_layers)

    before, after = vlmo_jax.load(start), vlmo_jax.load(tmp_path / "run")
    picture = after.embed_images(noise_picture())
    np.testing.assert_array_equal(picture, before.embed_images(noise_picture()))
    cosine = picture @ after.embed_texts("a red circle")[0]
    logit = np.exp(after.params["itc_log_scale"]) * cosine + after.params["itc_bias"]
    assert after.match(noise_picture(), "a red circle") == pytest.approx(expit(logit), abs=1e-6)


def test_the_moving_average_is_what_loads_and_it_survives_a_resume(config, tmp_path):
    config.optimizer.ema, config.checkpoint_every, config.keep_checkpoints = 0.3, 1, 9
    vlmo_jax.train(config, tmp_path, callbacks=[lambda step, _: step == 2])
    run = Run(config, tmp_path)
    state = run.first_state()[0]
    average = np.asarray(state.average["itc_log_scale"]).copy()
    assert average == read_run(tmp_path).weights["itc_log_scale"] != state.params["itc_log_scale"]
    for taken, batch in enumerate(run.batches(state), start=2):
        state, _ = run.step(state, batch, config.seed)
        decay = min(0.3, (1 + taken) / (10 + taken))
        average = decay * average + (1 - decay) * np.asarray(state.params["itc_log_scale"])
    vlmo_jax.train(config, tmp_path)
    assert read_run(tmp_path).weights["itc_log_scale"] == pytest.approx(average, abs=1e-6)


def entries(tmp_path):
    return set((tmp_path / "cache").glob("*/frozen/*/*/*"))


def test_the_cache_changes_no_loss_or_score_and_is_read_in_later_epochs(config, tmp_path):
    config.optimizer.update(freeze_layers=1, lock="vision")
    config.eval_every = 3
    vlmo_jax.train(config, tmp_path / "plain")
    config.cache_frozen, sizes = True, []

    def count_entries(step, metrics):
        sizes.append(len(entries(tmp_path)))
        if step == 4:  # a damaged entry is computed again
            for entry in entries(tmp_path):
                entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))

    vlmo_jax.train(config, tmp_path / "cached", callbacks=[count_entries])
    assert sizes[0] == sizes[-1] > 0  # it was filled before the first step
    for ours, plain in zip(logged(tmp_path / "cached"), logged(tmp_path / "plain"), strict=True):
        assert ours == pytest.approx(plain, rel=1e-4)
    assert "val/t2v_r1" in ours


def test_an_entry_depends_on_the_weights_under_it_and_on_no_others(config, tmp_path):
    module, frames = (
        Model(TOWERS, cached_layers=CachedLayers(vision=1)),
        np.zeros((1, 1, 16, 16, 3)),
    )

    def entries_after_changing(path):
        FrozenCache(module, WEIGHTS | {path: WEIGHTS[path] + 1e-6}).images(frames.astype(np.uint8))
        return len(entries(tmp_path))

    assert entries_after_changing("text_stack/layer_0/attention_norm/bias") == 1
    assert entries_after_changing("stack/layer_1/attention_norm/bias") == 1
    assert entries_after_changing("stack/layer_0/attention_norm/bias") == 2


@pytest.mark.parametrize("layers", [CachedLayers(1, 2), CachedLayers(2, 1)], ids=str)
def test_validation_gets_the_same_vectors_from_the_cache(config, layers):
    module, params = Model(TOWERS, cached_layers=layers), unflatten_dict(WEIGHTS, sep="/")
    plain = Runner(module, params, None)
    cached = CachedRunner(FrozenCache(module, WEIGHTS), module, params, None)
    batch = random_batch(TOWERS, 4)
    for method, names in (
        (Model.encode_visual, ["frames"]),
        (Model.encode_text, ["tokens", "lengths"]),
    ):
        rows = list(zip(*(batch[name] for name in names), strict=True))
        expected = plain(method, rows, 4)
        assert np.ptp(expected, axis=0).max() > 1e-3
        np.testing.assert_allclose(cached(method, rows, 4), expected, atol=1e-5)


def deeper(config):
    stack = replace(config.vision.stack, layers=4)
    return replace(config, vision=replace(config.vision, stack=stack))


@pytest.mark.parametrize(
    ("model", "frames", "layers"),
    [
        (deeper(micro_model(heads=("itc", "vl_itc"))), 1, (3, 3)),
        pytest.param(deeper(with_time(TOWERS, 2)), 3, (2, 2), marks=pytest.mark.slow),
        pytest.param(deeper(reading()), 1, (2, 1), marks=pytest.mark.slow),
    ],
    ids=["mome", "time", "scene text"],
)
def test_cached_layers_stop_under_all_that_mixes_inputs(config, model, frames, layers):
    config.cache_frozen, config.optimizer.freeze_layers = True, 4
    weights, settings = random_weights(model), read_settings(config)
    optimizer = optimizer_config(settings, 8, model)
    module = Model(model, cached_layers=cached_layers(settings, model, optimizer))
    assert module.cached_layers == layers

    batch = Batch(random_batch(model, 5))
    batch |= {"frames": np.concatenate([np.roll(batch.frames, n, 0) for n in range(frames)], 1)}
    batch |= {f"ocr_{name}": array for name, array in scene_text()._asdict().items()}
    frozen = {path: weights[path] for path in weights if path not in trainable(weights, optimizer)}
    cache = FrozenCache(module, frozen)
    blind = {name: np.zeros_like(batch[name]) for name in ("frames", "tokens")}
    fixed = unflatten_dict(weights, sep="/"), module, LossConfig((("itc", 1.0),))
    loss = jax.jit(lambda batch: total_loss(*fixed, batch, jax.random.key(0))[0])
    assert loss(cache(batch) | blind) == pytest.approx(float(loss(batch)), abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cache_frozen": True}, "finds no frozen lower layers"),
        ({"cache_frozen": True, "model.drop_path": 0.1}, "can have no noise"),
        ({"negatives.column": "wrong"}, "No dataset has negatives.column 'wrong'"),
        ({"optimizer.lock": "image"}, "Unknown optimizer.lock 'image'"),
        ({"optimizer.name": "adam"}, "Did you mean 'adamw'"),
    ],
)
def test_mistakes(config, tmp_path, keys, message):
    config.update_from_flattened_dict(keys)
    with pytest.raises(vlmo_jax.UserError, match=message):
        Run(config, tmp_path / "run")


def test_what_a_pattern_froze(config, tmp_path, capsys):
    config.optimizer.freeze = ("vision",)
    Run(config, tmp_path / "run")
    printed = "".join(capsys.readouterr())
    count = sum(weight.size for path, weight in WEIGHTS.items() if "vision" in path)
    assert f"optimizer.freeze 'vision' freezes {count:,} parameters" in printed
    assert "stack/layer_0..1/vision, vision_projection" in printed
