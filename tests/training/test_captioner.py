"""Captioning from end to end: training, validation, the commands and Python."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests import helpers
from tests.helpers import (
    checked,
    logged,
    noise_picture,
    random_weights,
    shrink,
    start_of,
    write_video,
)
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.configs import vlmo_captioning
from vlmo_jax.data import RENDERED, build
from vlmo_jax.evaluation.caption_scores import bleu4, cider
from vlmo_jax.inference.captioner import close_up
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


def random_export(folder, heads):
    tokenizer = learn_tokenizer(["a red dog"], 30, 7)
    config = helpers.vlmo(helpers.MICRO, 16, tokenizer.vocab_size, 7, heads=heads)
    weights = random_weights(config)
    for path, weight in weights.items():  # so that the picture decides what it writes
        weight *= 0 if path.endswith(("/bias", "_type")) or "word_embedding" in path else 3
    write_export(Bundle(config, weights, tokenizer), folder)
    return folder


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    return random_export(tmp_path_factory.mktemp("babbler"), ("caption", "mlm"))


def test_the_command_captions_what_it_can_read(babbler, tmp_path, vlmo):
    files = [tmp_path / name for name in ("a.png", "b\tc.png", "d\u202fAM.png")]
    for colour, file in zip(["red", "white", "blue"], files, strict=True):
        Image.new("RGB", (24, 16), colour).save(file)
    files.append(write_video(tmp_path / "e.mp4"))
    (broken := tmp_path / "broken.jpg").write_text("no picture")

    code, printed = vlmo("caption", babbler, broken, tmp_path, "absent\x1b[2J", *files, "--beams=2")
    captions = vlmo_jax.load(babbler).caption(files, beams=np.int64(2))
    names = [str(file).replace("\t", r"\t") for file in files]
    assert len(set(captions)) > 1
    assert printed.splitlines()[:4] == [f"{n}\t{c}" for n, c in zip(names, captions, strict=True)]
    assert code == 1 and "broken.jpg" in printed and "3 of the 7 files" in printed
    assert "\x1b" not in printed


def test_hyphens_and_apostrophes_are_closed_up():
    written = "a man ' s t - shirt says ' stop ' and he doesn ' t"
    assert close_up(written) == "a man's t-shirt says ' stop ' and he doesn't"


def test_mistakes_are_named(babbler, tmp_path, vlmo):
    noise_picture().save(picture := tmp_path / "a.png")
    mute = random_export(tmp_path / "mute", ("itc", "mlm"))
    for arguments, message in [
        ((babbler,), "at least one file"),
        ((babbler, tmp_path), "is a folder"),
        ((babbler, tmp_path / "absent.png"), "There is no file"),
        ((babbler, picture, "--beams=65"), "from 1 to 64"),
        ((mute, picture), "trained with loss.caption"),
    ]:
        code, printed = vlmo("caption", *arguments)
        assert code == 1 and message in printed
    assert vlmo_jax.load(babbler).caption([]) == []


@pytest.mark.slow
def test_it_learns_and_is_scored_alike_everywhere(data_dir, tmp_path, vlmo):
    config = shrink(vlmo_captioning.get_config("tiny"), data_dir)
    config.update(dataset="toy", steps=150, eval_every=150, checkpoint_every=150, log_every=50)
    config.learning_rate = 1e-2
    vlmo_jax.train(config, run := tmp_path / "run")

    def evaluate(*flags):
        files = f"--output={tmp_path}/s.json", f"--predictions={tmp_path}/p.json"
        source = f"--checkpoint={run}", "--dataset=toy", f"--data_dir={data_dir}"
        assert vlmo("eval", *source, "--task=captioning", *files, *flags)[0] == 0
        return [json.loads((tmp_path / name).read_text()) for name in ("s.json", "p.json")]

    scores, predictions = evaluate("--split=val")
    records = Dataset("toy", data_dir)["val"]
    captions = vlmo_jax.load(run).caption(record.frames[0] for record in records)
    assert predictions == [
        {"image_id": record.id, "caption": caption}
        for record, caption in zip(records, captions, strict=True)
    ]
    words = [each.split() for each in captions], [[r.captions[0].split()] for r in records]
    expected = {"cider": 100 * np.mean(cider(*words)), "bleu4": 100 * bleu4(*words), "visuals": 24}
    assert scores == pytest.approx(expected | {"beams": 3, "step": 150})
    assert logged(run)[-1]["val/cider"] == pytest.approx(scores["cider"])

    seen, shuffled = evaluate("--split=train"), evaluate("--split=train", "--shuffle_pictures")
    assert seen[0]["cider"] > 2 * shuffled[0]["cider"]


@pytest.mark.slow
def test_pictures_without_references_are_captioned_and_not_scored(babbler, tmp_path, vlmo):
    examples = list(islice(RENDERED["scenes"](0), 4))
    flags = f"--checkpoint={babbler}", f"--data_dir={tmp_path}", f"--predictions={tmp_path}/p.json"
    for name, bare, said in [("some", 1, "visuals 3"), ("none", 4, "no answers to score")]:
        cut = [replace(each, captions=()) for each in examples[:bare]] + examples[bare:]
        build(cut.copy, name, str(tmp_path))
        code, printed = vlmo("eval", *flags, "--task=captioning", f"--dataset={name}")
        assert code == 0 and said in printed
        assert len(json.loads((tmp_path / "p.json").read_text())) == 4


@pytest.mark.parametrize("size", ["tiny", "siglip", "base", "base_plus", "large"])
def test_every_preset_passes_the_checks(size):
    settings = checked(vlmo_captioning.get_config(size))
    assert [name for name, weight in settings.loss.items() if weight] == ["caption"]


def test_a_pretrained_word_head_is_kept(tmp_path, data_dir):
    config = shrink(vlmo_captioning.get_config("tiny"), data_dir)
    config.init_from = str(random_export(tmp_path, ("itc", "mlm")))
    config.model.text_length = 7
    _, report = start_of(config)
    assert "mlm_head/out/kernel" in report.loaded and not report.fresh


def test_a_tokenizer_without_a_mask_stops_the_run(data_dir, tmp_path):
    spoilt = learn_tokenizer(["a red dog"], 30, 7).to_json().replace("[MASK]", "[HIDE]")
    (tmp_path / "tokenizer.json").write_text(spoilt)
    config = shrink(vlmo_captioning.get_config("tiny"), data_dir)
    config.update(dataset="toy", tokenizer=str(tmp_path / "tokenizer.json"))
    with pytest.raises(vlmo_jax.UserError, match=r"no \[MASK\] token, which captioning needs"):
        start_of(config)
