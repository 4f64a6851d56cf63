"""Training fusion layers above a tiny SigLIP whose tokenizer has no [MASK], and using them."""

import json

import jax
import numpy as np
import pytest
import tokenizers
from flax.traverse_util import flatten_dict

import vlmo_jax
from tests.exporting.models import SIGLIP
from tests.helpers import logged, noise_folder, noise_picture, random_weights, start_of, write_video
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.commands.configs import read_config
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.tasks.captioning import Captioning
from vlmo_jax.evaluation.tasks.vqa import Vqa
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.model import CachedLayers
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.training.frozen_cache import CachedRunner, FrozenCache

TEXT = "a red blue green circle square at top left and what colour is the shape sign that says"
QUESTION = "what colour is the shape at top left?"


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    """Its tokenizer is SigLIP's kind: no token before a text, and one that both ends and pads."""
    pieces = ["</s>", "<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz"]
    pieces += [f"▁{word}" for word in TEXT.split()]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -1.0) for x in pieces], unk_id=1))
    inner.add_special_tokens(["</s>"])
    inner.normalizer = tokenizers.normalizers.Lowercase()
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    inner.decoder = tokenizers.decoders.Metaspace()
    inner.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 0)])
    folder = tmp_path_factory.mktemp("towers")
    tokenizer = Tokenizer(inner.to_str(), SIGLIP.text.length, "</s>")
    write_export(Bundle(SIGLIP, random_weights(SIGLIP), tokenizer), folder)
    return folder


@pytest.fixture(scope="module")
def configure(towers, data_dir):
    def configure(name, **values):
        config = read_config(name)
        config.update(init_from=str(towers), data_dir=data_dir, dataset="toy", batch_size=8)
        config.update(steps=6, eval_every=6, log_every=2)
        config.update(**values)
        config.fusion.update(width=16, layers=1)
        return config

    return configure


@pytest.fixture(scope="module")
def assistant(configure, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("assistant")
    vlmo_jax.train(configure("vlmo_siglip"), workdir)
    return workdir


def test_captions_and_questions_take_turns(assistant):
    lines = logged(assistant)
    assert {"caption", "vqa", "val/accuracy"} <= {name for line in lines for name in line}


def test_the_vectors_stay_exactly_the_towers(assistant, towers):
    before, after = vlmo_jax.load(towers), vlmo_jax.load(assistant)
    np.testing.assert_array_equal(*(m.embed_images(noise_picture()) for m in (before, after)))
    np.testing.assert_array_equal(*(m.embed_texts("a red circle") for m in (before, after)))


def test_an_index_of_the_towers_takes_the_new_model(assistant, towers, tmp_path, vlmo):
    noise_folder(tmp_path / "photos", 3)
    flags = tmp_path / "photos", f"--out={tmp_path / 'index'}"
    assert vlmo("index", *flags, f"--checkpoint={towers}")[0] == 0
    before = vlmo("search", tmp_path / "index", "a red circle")
    code, printed = vlmo("index", *flags, f"--checkpoint={assistant}")
    assert code == 0 and "3 unchanged" in printed
    assert vlmo("search", tmp_path / "index", "a red circle") == before


def test_it_answers_and_describes_from_the_terminal_and_python(assistant, tmp_path, vlmo):
    noise_picture().save(photo := tmp_path / "a.png")
    model = vlmo_jax.load(assistant)
    answer, (caption,) = model.answer(photo, QUESTION), model.caption(photo)
    assert answer in model.module.config.answers
    assert model.answer(photo, [QUESTION, "what shape?"])[0] == answer
    assert vlmo("answer", assistant, photo, QUESTION) == (0, f"{answer}\n")
    assert vlmo("answer", assistant, photo, *QUESTION.split()) == (0, f"{answer}\n")
    assert vlmo("caption", assistant, photo) == (0, f"{photo}\t{caption}\n")
    assert vlmo("answer", assistant, photo, " ") == (1, "error: A question is empty.\n")
    assert "There is no file" in vlmo("answer", assistant, tmp_path / "b.png", QUESTION)[1]


def test_validation_from_the_cache_writes_and_answers_as_the_loaded_model(assistant, data_dir):
    run, val = open_runner(assistant)[0], Dataset("toy", data_dir)["val"]
    loud = jax.tree.map(lambda weight: 3 * weight, run.params["fusion"]["stack"])
    params = run.params | {"fusion": run.params["fusion"] | {"stack": loud}}
    model = run.model.clone(cached_layers=CachedLayers(2, 2))
    cache = FrozenCache(model, flatten_dict(jax.device_get(params), sep="/"))
    runners = (
        Runner(run.model, params, run.tokenizer),
        CachedRunner(cache, model, params, run.tokenizer),
    )
    for task in Captioning(beams=1), Vqa():
        plain, cached = (task(Exam(each, val)).predictions for each in runners)
        assert plain == cached and len({tuple(each.values())[1] for each in plain}) > 1


def test_its_inputs_are_standardised_by_the_data(assistant):
    params = vlmo_jax.load(assistant).params["fusion"]["picture_vector"]
    mean, deviation = params["input_mean"], params["input_deviation"]
    assert np.sum(mean**2 + deviation**2) == pytest.approx(1, abs=0.01)  # the vectors are unit


def test_a_further_run_keeps_its_words_and_learns_more(assistant, configure, data_dir):
    config = configure("vlmo_captioning:siglip", init_from=str(assistant))
    config.fusion.scene_text = 0
    before = vlmo_jax.load(assistant)
    bundle, report = start_of(config, [Dataset("toy_reading", data_dir)["train"]])
    known, words = before.module.config.fusion.words, bundle.config.fusion.words
    assert words[: len(known)] == known and len(words) > len(known) and not report.fresh
    bias = bundle.weights["mlm_head/bias"][: len(known)]
    np.testing.assert_array_equal(bias, before.params["mlm_head"]["bias"])


def test_a_further_run_learns_more_answers(assistant, configure, data_dir):
    config = configure("vlmo_vqa:siglip", init_from=str(assistant))
    config.fusion.scene_text, config.model.min_answer_count = 0, 1
    split, known = Dataset("toy_reading", data_dir)["train"], read_run(assistant).config.answers
    answers = start_of(config, [split])[0].config.answers
    assert {*known, split[0].questions[0].answer.lower()} <= set(answers)


def test_an_export_to_transformers_holds_the_towers(assistant, towers, tmp_path, vlmo):
    assert vlmo("export", assistant, "--format=transformers", f"--out={tmp_path}/out")[0] == 0
    vectors = (vlmo_jax.load(x).embed_images(noise_picture()) for x in (towers, tmp_path / "out"))
    np.testing.assert_allclose(*vectors, atol=1e-6)


def test_matching_starts_as_the_towers_own(configure, towers, tmp_path):
    result = vlmo_jax.train(configure("vlmo_pretrain:siglip", learning_rate=0.0), tmp_path)
    assert "val/t2v_r1" in result.scores and {"itm", "mlm"} <= result.history[0].keys()
    pairs = [noise_picture(0), noise_picture(1)], ["a red circle", "a square"]
    np.testing.assert_allclose(*(vlmo_jax.load(x).match(*pairs) for x in (tmp_path, towers)), 1e-4)


@pytest.mark.slow
def test_it_answers_with_a_word_that_it_has_never_seen(configure, tmp_path, vlmo, data_dir):
    config = configure("vlmo_siglip", dataset="toy_reading", steps=300, learning_rate=1e-2)
    config.update(eval_every=0, log_every=100)
    config.fusion.scene_text = 64
    vlmo_jax.train(config, tmp_path / "run")
    words = [("small", (0.1, 0.1, 0.2, 0.12)), ("Zebra-7", (0.2, 0.4, 0.8, 0.6))]
    model = vlmo_jax.load(tmp_path / "run")
    assert model.answer(noise_picture(), "what does the sign say?", words) == "Zebra-7"
    flags = f"--checkpoint={tmp_path / 'run'}", "--dataset=toy_reading", f"--data_dir={data_dir}"
    assert (
        vlmo("eval", *flags, "--task=vqa", "--shuffle_ocr", f"--output={tmp_path}/s.json")[0] == 0
    )
    assert json.loads((tmp_path / "s.json").read_text())["accuracy"] < 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "dataset", "score"),
    [
        ("vlmo_nlvr2:siglip", "toy_pairs", "accuracy"),
        ("vlmo_captioning:siglip", "toy_clips", "cider"),
    ],
)
def test_pairs_and_clips(preset, dataset, score, configure, tmp_path):
    assert (
        f"val/{score}"
        in vlmo_jax.train(configure(preset, dataset=dataset), tmp_path / "run").scores
    )
    if dataset == "toy_clips":
        model = vlmo_jax.load(tmp_path / "run")
        write_video(tmp_path / "a.mp4")
        files = [tmp_path / "a.mp4", noise_picture(), tmp_path / "a.mp4"]
        assert model.module.config.fused_frames == 4
        assert model.caption(files) == [model.caption(each)[0] for each in files]


@pytest.mark.parametrize(
    ("values", "message"),
    [({"layers": 0}, "fusion.layers=2"), ({"width": 200}, "a multiple of 64")],
)
def test_mistakes_are_named(values, message, configure):
    config = configure("vlmo_captioning:siglip")
    config.fusion.update(values)
    with pytest.raises(vlmo_jax.UserError, match=message):
        start_of(config)
