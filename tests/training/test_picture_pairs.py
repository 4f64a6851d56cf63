from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import logsumexp

import vlmo_jax
from tests.helpers import logged, noise_picture, random_weights
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.configs import finetune
from vlmo_jax.data import prepare
from vlmo_jax.evaluation.evaluating import evaluate
from vlmo_jax.experiment.data import samples_for
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.batches import Source, batches
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.training.validation import default_task

STACK = StackConfig(16, 2, 2, 32)


def export(folder, lone=False):
    tokenizer = learn_tokenizer(["a product"], 16, 6)
    vision = VisionConfig(STACK, 16, 8, pooling="mean", class_token=False)
    text = TextConfig(STACK, tokenizer.vocab_size, 6)
    config = ModelConfig(vision, None) if lone else ModelConfig(vision, text, True, True)
    write_export(Bundle(config, random_weights(config), None if lone else tokenizer), folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return vlmo_jax.load(export(tmp_path_factory.mktemp("start") / "model"))


def pairs(numbers):
    return [{"image": noise_picture(a), "query_image": noise_picture(b)} for a, b in numbers]


# One query has two products, one product has two queries, and 1 is both.
NUMBERS = [(0, 10), (1, 10), (2, 11), (2, 12), (3, 1), (4, 13), (5, 14)]


def test_the_loss_is_infonce_between_the_two_pictures(model, tmp_path):
    split = prepare(pairs(NUMBERS), "a", data_dir=tmp_path)["train"]
    loss = LossConfig((("itc", 1.0),))
    (samples,) = samples_for(split, loss.objectives)
    batch = batches([Source(samples, 1)], Context(model.module.config, None), 7, seed=0)[0]
    found, _ = jax.jit(total_loss, static_argnums=(1, 2))(
        model.params, model.module, loss, batch, jax.random.key(0)
    )
    products, queries = (model.embed_images(map(noise_picture, x)) for x in np.transpose(NUMBERS))
    logits = np.exp(model.params["itc_log_scale"]) * products @ queries.T
    allowed = np.array([[a == b or not set(a) & set(b) for b in NUMBERS] for a in NUMBERS])
    logits = np.where(allowed, logits, -np.inf)
    expected = np.mean([logsumexp(logits, axis) - np.diag(logits) for axis in (0, 1)])
    assert found == pytest.approx(expected, rel=1e-4)


def test_captions_and_query_pictures_take_turns_and_feed_what_they_can(model, tmp_path):
    rows = [row | {"caption": "a product"} for row in pairs(NUMBERS)]
    split = prepare(rows, "a", data_dir=tmp_path)["train"]
    objectives = LossConfig((("itc", 1.0), ("sigmoid", 1.0), ("itm", 1.0))).objectives
    kinds = samples_for(split, objectives)
    assert [(x.field, len(x), x.skipped) for x in kinds] == [
        ("captions", 6, ()),
        ("query_pictures", 7, ("itm",)),
    ]
    sources = [Source(replace(each, skipped=()), 1) for each in kinds]
    steps = batches(sources, Context(model.module.config, model._run.tokenizer), 2, seed=0)
    assert ["query_frames" in steps[n] for n in range(2)] == [False, True]


def test_validation_scores_the_captions_of_pairs_unless_asked_for_pictures(model, tmp_path):
    def task(rows, name, **asked):
        split = prepare(rows, name, data_dir=tmp_path)["train"]
        return default_task(split, model.module.config, **asked).name

    captioned = [row | {"caption": "a product"} for row in pairs(NUMBERS)]
    assert task(captioned, "a") == "retrieval"
    assert task(captioned, "a", by_pictures=True) == task(pairs(NUMBERS), "b") == "pictures"


def test_scores_are_those_of_a_plain_search(model, tmp_path):
    data = prepare(pairs(NUMBERS), "a", split="test", data_dir=tmp_path)
    found = evaluate(model, data, baseline=model)
    products, places = model.embed_images(map(noise_picture, range(6))), []
    for query in dict.fromkeys(b for _, b in NUMBERS):
        order = np.argsort(-products @ model.embed_images(noise_picture(query))[0])
        others = [product for product in order if product != query]
        places.append(1 + min(others.index(a) for a, b in NUMBERS if b == query))
    assert [row["rank"] for row in found.queries] == places
    assert found.scores["p2v_r1"] == pytest.approx(100 * np.mean(np.equal(places, 1)))
    assert found.scores["mrr"] == pytest.approx(100 * np.mean(np.reciprocal(places, dtype=float)))
    assert found.changes["mean_recall"] == (0, 0, 0) and "<img" in found.report()


def shop(folder):
    """A customer's photo is the product's, in a harsh light."""
    folder.mkdir()
    rows = []
    for number in range(120):
        product = noise_picture(number, (2, 2)).resize((16, 16), Image.Resampling.NEAREST)
        product.save(file := folder / f"{number}.png")
        rows.append({"image": file, "query_image": Image.eval(product, lambda x: 150 + x // 3)})
    return prepare(rows, "shop", holdout="val:0.15,test:0.2", data_dir=folder.parent), rows


def tuning(data, start, **keys):
    config = finetune.get_config()
    config.update(dataset=data, init_from=start, augment=False, learning_rate=3e-3, **keys)
    return config


@pytest.mark.slow
@pytest.mark.parametrize("lone", [False, True])
def test_pairs_train_with_the_preset_and_are_then_found(lone, tmp_path):
    (data, rows), start = shop(tmp_path / "products"), export(tmp_path / "start", lone)
    result = vlmo_jax.train(tuning(data, start, steps=200, eval_every=100), tmp_path / "run")
    assert result.history[0]["step"] == 0 and "val/p2v_r1" in result.history[0]
    found = evaluate(f"{tmp_path}/run:best", data, baseline=start)
    assert found.changes["p2v_r1"].low > 20
    before, after = (vlmo_jax.load(each).params for each in (start, tmp_path / "run"))
    assert after.keys() - before.keys() <= {"itc_log_scale"}
    assert after.get("itc_bias") == before.get("itc_bias")
    vlmo_jax.build_index(tmp_path / "products", tmp_path / "index", checkpoint=f"{tmp_path}/run")
    index = vlmo_jax.open_index(tmp_path / "index")
    if lone:
        with pytest.raises(vlmo_jax.UserError, match="reads no text"):
            index.search("a product")
    hits = [index.search_like(row["query_image"])[0].file for row in rows[:10]]
    assert sum(hit == str(row["image"]) for hit, row in zip(hits, rows, strict=False)) >= 5


@pytest.mark.slow
def test_the_frozen_cache_changes_no_loss_or_score(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, _ = shop(tmp_path / "products")
    for name, cached in ("plain", False), ("cached", True):
        keys = {"steps": 4, "log_every": 1, "optimizer": {"freeze_layers": 1}}
        vlmo_jax.train(tuning(data, model, cache_frozen=cached, **keys), tmp_path / name)
    for ours, plain in zip(logged(tmp_path / "cached"), logged(tmp_path / "plain"), strict=True):
        assert ours == pytest.approx(plain, rel=1e-3)
    entries = [each for each in (tmp_path / "cache").glob("*/frozen/*/**/*") if each.is_file()]
    assert len(entries) >= 2 * (len(data["train"]) + len(data["val"]))
