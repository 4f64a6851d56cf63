from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import micro_model, samples_of
from vlmo_jax import UserError
from vlmo_jax.pipeline.augment import Augmentation
from vlmo_jax.pipeline.batches import Source, batches, parse_mixture, stream
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


def pipeline(data_dir, mixture, terms=("itc", "mlm"), seed=0, answers=(), share=()):
    splits = {name: Dataset(name.split("/")[0], data_dir)[name.split("/")[1]] for name in mixture}
    texts = [record.captions[0] for record in Dataset("toy", data_dir)["train"]]
    model = replace(micro_model(), answers=answers)
    context = Context(model, learn_tokenizer(texts, 200, 16), Augmentation())
    sources = [Source(samples_of(splits[name], terms), weight) for name, weight in mixture.items()]
    return batches(sources, context, 8, seed, share)


def ids(dataset, steps):
    return [id for step in steps for id in dataset[step]["picture_id"].tolist()]


def test_each_epoch_holds_every_sample_once_in_a_new_order(data_dir):
    dataset = pipeline(data_dir, {"toy/train": 1})
    first, second = ids(dataset, range(3)), ids(dataset, range(3, 6))
    assert len(set(first)) == 24 and set(first) == set(second) and first != second
    assert ids(pipeline(data_dir, {"toy/train": 1}, seed=1), range(3)) not in (first, second)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_depends_on_seed_and_step_alone(data_dir, workers):
    mixture = {"toy/train": 3, "toy/val": 1}
    expected = [pipeline(data_dir, mixture)[step] for step in range(5, 9)]
    with closing(iter(stream(pipeline(data_dir, mixture)[5:9], workers, dict))) as resumed:
        np.testing.assert_equal(list(resumed), list(map(dict, expected)))


def test_sources_of_one_shape_mix_by_row_and_others_by_step(data_dir):
    dataset = pipeline(data_dir, {"toy/train": 3, "toy/val": 1, "toy_text/train": 1})
    paired = [step for step in range(20) if "frames" in dataset[step]]
    val = set(ids(pipeline(data_dir, {"toy/val": 1}), range(3)))
    assert len(paired) == 16
    assert {len(val.intersection(ids(dataset, [step]))) for step in paired} <= {1, 2, 3}
    assert sum(id in val for id in ids(dataset, paired)) == 32


def test_every_question_is_a_sample_with_its_own_target(data_dir):
    questions = [q for record in Dataset("toy", data_dir)["train"] for q in record.questions]
    dataset = pipeline(data_dir, {"toy/train": 1}, ("vqa",), answers=("Red", "circle"))
    totals = sum(dataset[step]["answer_scores"].sum(axis=0) for step in range(len(questions) // 8))
    counts = Counter(question.answer for question in questions)
    assert list(totals) == [counts["red"], counts["circle"]]


def test_a_dataset_that_feeds_no_term_is_refused(data_dir):
    with pytest.raises(UserError, match="itc needs captions"):
        pipeline(data_dir, {"toy_images/train": 1})


def test_mixture_syntax():
    assert parse_mixture("a:3, b:0.5") == {"a": 3, "b": 0.5}
    assert parse_mixture("a,b") == {"a": None, "b": None}
    for wrong in ("", "a:3,b", "a:0", "a:x", "a,a", "a:nan"):
        with pytest.raises(UserError, match="Cannot read dataset"):
            parse_mixture(wrong)


def test_a_host_reads_its_own_rows_and_no_others(data_dir, monkeypatch):
    mixture, share, read = {"toy/train": 3, "toy/val": 1}, [2, 3, 6, 7], []
    whole, own = pipeline(data_dir, mixture)[5], pipeline(data_dir, mixture, share=share)
    fetch = Samples.__getitem__
    monkeypatch.setattr(Samples, "__getitem__", lambda *a: read.append(a) or fetch(*a))
    np.testing.assert_equal(dict(own[5]), {name: array[share] for name, array in whole.items()})
    assert len(read) == len(share)
