import json
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests.helpers import checked, logged, micro_model, noise_picture, shrink, start_of, write_video
from vlmo_jax.configs import finetune, linear_probe, oa_trans
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.data import row_context
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.resizing import fit
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.features import Pictures
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.training.run import Run


@pytest.fixture(scope="module")
def watcher(tmp_path_factory, data_dir):
    """Trained on clips that have objects, and on pictures that have none."""
    config, workdir = shrink(oa_trans.get_config("tiny"), data_dir), tmp_path_factory.mktemp("oa")
    config.update(dataset="toy_clips,toy", log_every=1, augment=True)
    config.model.text_length = 40  # so that captions and tags are trimmed
    vlmo_jax.train(config, workdir)
    return workdir


def test_clips_and_pictures_take_turns(watcher):
    with_objects = [line.get("tag", 0) > 0 and line.get("mask", 0) > 0 for line in logged(watcher)]
    assert sum(with_objects) == 3 and all(line["itc"] > 0 for line in logged(watcher))
    assert min(Image.open(watcher / "inputs.png").size) > 200


def test_eval_takes_frames_and_paragraphs(watcher, trained, data_dir, vlmo, tmp_path):
    def evaluate(checkpoint, *flags):
        where = f"--checkpoint={checkpoint}", "--dataset=toy_clips", f"--data_dir={data_dir}"
        return vlmo("eval", *where, *flags)

    files = f"--output={tmp_path}/scores.json", f"--picture={tmp_path}/hits.png"
    assert evaluate(watcher, "--paragraphs", *files)[0] == 0
    assert json.loads((tmp_path / "scores.json").read_text())["frames"] == 4
    code, message = evaluate(watcher, "--frames=8")
    assert code and "video.frames" in message
    assert "attends across frames" in evaluate(watcher, "--weight_frames")[1]
    assert evaluate(trained, "--frames=1", *files)[0] == 0
    assert json.loads((tmp_path / "scores.json").read_text())["frames"] == 1


@pytest.mark.parametrize("model", ["watcher", "trained"])
def test_attention_maps(model, request, vlmo, tmp_path):
    checkpoint, clip = request.getfixturevalue(model), write_video(tmp_path / "a.mp4")
    loaded = vlmo_jax.load(checkpoint)
    maps = loaded.attention_maps(clip, ["red", "circle"])
    assert maps.shape == (2, 4, 2, 2) and abs(maps).max() <= 1 and not np.allclose(*maps)
    assert loaded.attention_maps(noise_picture(), "red", layers=1).shape == (1, 1, 2, 2)
    flags = f"--checkpoint={checkpoint}", "--words=red,$_^$", f"--picture={tmp_path}/maps.png"
    assert vlmo("attend", clip, *flags)[0] == 0 and Image.open(tmp_path / "maps.png").width > 200


def start(init_from, **video):
    config = finetune.get_config()
    config.init_from = str(init_from)
    config.video.update(video)
    return start_of(config)


def test_time_is_gained_grown_or_dropped(trained, watcher):
    bundle, report = start(trained, layers=1, frames=3)
    assert all("/time" in path for path in report.fresh)
    np.testing.assert_array_equal(bundle.weights["stack/times"], np.zeros((3, 16)))
    times = read_checkpoint(watcher).weights["stack/times"]
    bundle, report = start(watcher, frames=8, inflation="nearest")
    np.testing.assert_array_equal(bundle.weights["stack/times"], times.repeat(2, axis=0))
    assert report.resized == ("stack/times",) and not report.fresh
    assert "stack/times" in start(watcher, layers=0)[1].dropped


@pytest.mark.slow
def test_the_linear_probe_trains_the_projections_alone(watcher, data_dir, tmp_path):
    config = linear_probe.get_config()
    config.update(init_from=str(watcher), dataset="toy_clips", data_dir=data_dir)
    config.update(steps=2, batch_size=4, learning_rate=1e-2, eval_every=0)
    vlmo_jax.train(config, tmp_path)
    before, after = (read_checkpoint(each).weights for each in (watcher, tmp_path))
    changed = {path for path in after if (after[path] != before[path]).any()}
    assert changed == {"vision_projection/kernel", "text_projection/kernel"}


def test_object_terms_need_objects(data_dir, tmp_path):
    config = shrink(oa_trans.get_config("tiny"), data_dir)
    config.dataset = "toy"
    with pytest.raises(vlmo_jax.UserError, match="vlmo annotate NAME --objects"):
        vlmo_jax.train(config, tmp_path)


@pytest.mark.parametrize("preset", oa_trans.PAPER)
def test_paper_presets(preset):
    config, pretraining = oa_trans.get_config(preset), preset.startswith("pretrain")
    checked(config)
    objects = {"tag": 0.5, "mask": 0.5} if pretraining else {}
    assert dict(loss_config(checked(config)).weights) == {"itc": 2.0} | objects
    assert config.video.frames == (4 if pretraining else 12 if "12f" in preset else 8)


def test_the_cache_holds_only_the_frames_that_evaluation_takes(data_dir):
    config = shrink(oa_trans.get_config("tiny"), data_dir)
    config.video.frames = 2
    split = Dataset("toy_clips", data_dir)["train"]
    samples = Samples(split, (Pictures(),), clips=True)

    def different_clips(cache_frozen):
        config.cache_frozen = cache_frozen
        context = row_context(read_settings(config), micro_model(), None)
        rows = (one_row(samples, context, 0, np.random.default_rng(seed)) for seed in range(8))
        return {row["frames"].tobytes() for row in rows}

    stored, vision = split[0].frames, micro_model().vision
    scored = [fit(open_picture(stored[n]), vision) for n in sample_indices(len(stored), 2)]
    assert different_clips(True) == {np.stack(scored).tobytes()}
    assert len(different_clips(False)) > 1


@pytest.mark.slow
@pytest.mark.parametrize("drop", [0.0, 0.2])
def test_anchors_and_tags_are_cached_only_if_they_repeat(drop, watcher, data_dir, tmp_path, capsys):
    config = oa_trans.get_config("laptop")
    config.update(init_from=str(watcher), dataset="toy_clips", data_dir=data_dir, batch_size=4)
    config.update_from_flattened_dict({"video.layers": 0, "optimizer.freeze_layers": 1})
    config.loss.update(oa_trans.LOSS)
    config.objects.drop = drop
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        run = Run(config, tmp_path)
        with closing(run.batches(run.first_state()[0])) as batches:
            batch = next(batches)
    assert ("cached_anchor" in batch, "cached_tags" in batch) == (not drop, not drop)
    printed = "".join(capsys.readouterr())
    assert ("objects.drop=0" in printed) == bool(drop)
