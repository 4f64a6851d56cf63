"""`vista:siglip`, on a tiny SigLIP with random weights."""

from dataclasses import replace

import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import LATE_FUSION, PICTURES, SIGLIP, WORDS, random_bundle
from tests.helpers import logged, start_of, with_parts
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.configs import vista
from vlmo_jax.data import RENDERED
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.everyday import everyday_queries
from vlmo_jax.pipeline.record import Word
from vlmo_jax.pipeline.scene_text import encode_words
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.training.whitening import EVERYDAY_RIDGE, FUSION_PROJECTION, RIDGE, whitening

TALL, SMALL = (0.1, 0.1, 0.9, 0.6), (0.2, 0.7, 0.5, 0.8)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, config in {"siglip": SIGLIP, "late": LATE_FUSION}.items():
        write_export(random_bundle(config), folder / name)
    return folder


def preset(init_from, data_dir="", **values):
    config = vista.get_config("siglip")
    config.update(init_from=str(init_from), dataset="toy_signs", data_dir=data_dir)
    config.update(steps=2, batch_size=8, eval_every=0, log_every=1)
    config.scene_text.prompt = "on the"  # the usual one would fill this tokenizer's length
    config.update_from_flattened_dict(values)
    return config


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def test_words_are_read_once_and_the_tallest_first_without_specks():
    found = [("dog", SMALL), ("4", TALL), ("...", TALL), ("the BEACH", TALL), ("Beach", SMALL)]
    words = [Word(*each) for each in found]
    tokens, _, boxes, any_word = encode_words(words, WORDS, LATE_FUSION.scene_text)
    np.testing.assert_array_equal(tokens, WORDS("on the the beach dog").tokens)
    np.testing.assert_allclose(boxes[:3], [TALL, TALL, SMALL])
    assert any_word and not boxes[3:].any()
    assert not encode_words(words[1:3], WORDS, LATE_FUSION.scene_text)[-1]


def test_a_word_whose_box_is_zeros_still_counts():
    boxes = encode_words([Word("exit", (0, 0, 0, 0))], WORDS, LATE_FUSION.scene_text)[2]
    assert boxes.any(axis=1).sum() == 1


def test_an_index_tells_models_apart_by_gain_and_prompt(tmp_path):
    fingerprints = set()
    for number, changes in enumerate([{}, {"gain": 2.0}, {"prompt": "a dog"}]):
        config = replace(LATE_FUSION, scene_text=replace(LATE_FUSION.scene_text, **changes))
        write_export(random_bundle(config), tmp_path / str(number))
        fingerprints.add(Embedder(str(tmp_path / str(number))).fingerprint)
    assert len(fingerprints) == 3


@pytest.mark.slow
def test_the_fit_runs_before_a_new_heads_weights_exist(data_dir, tmp_path):
    write_export(random_bundle(with_parts(SIGLIP, "itc")), tmp_path / "clip")
    config = preset(tmp_path / "clip", data_dir, **{"loss.sigmoid": 1.0, "optimizer.freeze": ()})
    assert vlmo_jax.train(config, tmp_path / "run").step == 2


def test_the_fusion_vector_against_numpy(exports):
    model, plain = vlmo_jax.load(exports / "late"), vlmo_jax.load(exports / "late", ranking="image")
    texts = ["exit", "dog beach", " ".join(f"dog{number}" for number in range(40)), ""]
    scene_text = [[(word, TALL) for word in text.split()] for text in texts]
    images = plain.embed_images(PICTURES, scene_text)
    words = model.embed_texts([f"on the {text}" for text in texts])
    projected = unit(words @ model.params["fusion_projection"]["kernel"])
    expected = unit(images + 0.4 * np.sqrt([[1], [2], [9], [0]]) * projected)
    np.testing.assert_allclose(model.embed_images(PICTURES, scene_text), expected, atol=1e-5)


def test_whitening_shrinks_each_direction_by_its_energy():
    rng = np.random.default_rng(0)
    vectors = unit(rng.normal(size=(5, 8)) + 3)  # fewer than their width, and with a strong mean
    _, lengths, directions = np.linalg.svd(vectors)
    energies = np.pad(lengths**2 / 5, (0, 3))
    ridge = RIDGE * energies.mean()
    expected = directions.T @ np.diag(ridge / (energies + ridge)) @ directions
    np.testing.assert_allclose(whitening(vectors, RIDGE), expected, atol=1e-6)


def test_a_run_fits_the_projection_to_its_texts_and_changes_nothing_else(
    exports, data_dir, tmp_path
):
    config = preset(exports / "siglip", data_dir, learning_rate=1e-4)
    vlmo_jax.train(config, tmp_path)
    before, after = (read_checkpoint(each).weights for each in (exports / "siglip", tmp_path))
    projection = after.pop(FUSION_PROJECTION)
    for path, weight in after.items():
        np.testing.assert_array_equal(weight, before[path], path)

    siglip, texts = vlmo_jax.load(exports / "siglip"), []
    for record in Dataset("toy_signs", data_dir)["train"]:
        tallest = sorted(record.scene_text, key=lambda word: word.box[1] - word.box[3])
        words = [word.text for word in tallest if len(word.text) > 2]
        texts += [*record.captions, *([" ".join(["on the", *words])] if words else [])]
    own, everyday = map(siglip.embed_texts, (texts, everyday_queries()))
    change = abs(projection - whitening(own, RIDGE) @ whitening(everyday, EVERYDAY_RIDGE)).max()
    assert 1e-5 < change < 3e-4  # what two of Adam's steps can move

    wordless = vlmo_jax.load(tmp_path).embed_images(PICTURES, [[]] * len(PICTURES))
    np.testing.assert_allclose(wordless, siglip.embed_images(PICTURES), atol=1e-6)


@pytest.mark.slow
def test_the_cache_of_frozen_layers_changes_no_loss_or_score(
    exports, data_dir, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    found = []
    for cached in (False, True):
        config = preset(exports / "late", data_dir, cache_frozen=cached, eval_every=2)
        result = vlmo_jax.train(config, tmp_path / str(cached))
        losses = [line["ftc"] for line in logged(tmp_path / str(cached)) if "ftc" in line]
        found.append([*losses, *result.scores.values()])
    np.testing.assert_allclose(*found, rtol=1e-4)


def test_a_checkpoint_keeps_its_late_fusion_but_may_change_the_gain_or_drop_it(exports):
    config = preset(exports / "late", **{"scene_text.gain": 0.2})
    config.scene_text.late = None
    bundle, report = start_of(config)
    assert (bundle.config.scene_text.gain, bundle.config.scene_text.prompt) == (0.2, "on the")
    assert not report.fresh
    config.scene_text.update(layers=0, gain=None, prompt=None)
    config.loss.update(itc=1.0, ftc=0.0)
    assert start_of(config)[1].dropped == (FUSION_PROJECTION,)


@pytest.mark.parametrize(
    ("source", "values", "message"),
    [
        ("siglip", {"scene_text.layers": 2}, "layers does not apply to late fusion"),
        ("siglip", {"loss.itc": 1.0, "loss.ftc": 0.0}, "only the fusion vector reads"),
        ("siglip", {"optimizer.lock": "vision"}, "would not keep their vectors"),
        ("siglip", {"scene_text.prompt": "dog " * 12}, "leaves none for the picture's words"),
        ("siglip", {"scene_text.late": False, "loss.itc": 1.0, "loss.ftc": 0.0}, "applies only"),
        ("late", {"scene_text.prompt": "words"}, "must be the checkpoint's 'on the'"),
        (
            "siglip",
            {"scene_text.late": False, "scene_text.layers": 2},
            "prompt applies only with",
        ),
    ],
)
def test_keys_that_do_not_fit_are_refused(exports, source, values, message):
    with pytest.raises(vlmo_jax.UserError, match=message):
        start_of(preset(exports / source, **values))


def test_towers_that_share_no_space_are_refused(exports):
    with pytest.raises(vlmo_jax.UserError, match="already matches pictures with texts"):
        start_of(preset(exports / "siglip", init_text_from=str(exports / "siglip")))


def test_far_signs_are_mostly_read_as_their_captions_quote_them():
    examples = list(RENDERED["scenes_far_signs"](0))
    quoted = [
        any(word.text.lower() in example.captions[0].split() for word in example.scene_text)
        for example in examples
    ]
    assert 0.85 < np.mean(quoted) < 0.99  # OCR's mistakes spoil the rest
    boxes = np.array([word.box for example in examples for word in example.scene_text])
    assert boxes.min() >= 0 and boxes.max() <= 128
