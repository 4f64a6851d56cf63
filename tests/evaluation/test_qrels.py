"""Graded relevance, against pytrec_eval, and ties against all of their orders."""

import json
from itertools import permutations

import numpy as np
import pytest

import vlmo_jax
from vlmo_jax.evaluation.graded import Answers, measures
from vlmo_jax.evaluation.qrels import Qrels
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Record

RECORDS = [Record("shop/a.jpg", captions=("red", "crimson")), Record("b.jpg", captions=("blue",))]


def by_definition(grades):
    """Of one ranking, given the grade at each place."""
    hits = np.flatnonzero(grades) + 1
    dcg, ideal = (
        sum(grade / np.log2(2 + n) for n, grade in enumerate(each[:10]))
        for each in (grades, sorted(grades, reverse=True))
    )
    return dcg / ideal, np.mean(np.arange(1, len(hits) + 1) / hits), 1 / hits[0]


@pytest.mark.parametrize("seed", range(8))
def test_a_tie_earns_its_mean_over_all_orders(seed):
    rng, answers, expected = np.random.default_rng(seed), [], []
    for query in range(3):
        # Five candidates that may tie, around place 10.
        scores = np.append(np.arange(100, 93, -1), rng.integers(3, size=5))
        grades = rng.integers(4, size=12) * (rng.random(12) < np.repeat([0.1, 0.6], [7, 5]))
        grades[rng.integers(7, 12)] = 1
        orders = (np.lexsort(([0] * 7 + list(x), -scores)) for x in permutations(range(5)))
        expected.append(np.mean([by_definition(grades[order]) for order in orders], axis=0))
        for grade, own in zip(grades[grades > 0], scores[grades > 0], strict=True):
            answers.append((query, grade, (scores > own).sum(), (scores == own).sum()))
    np.testing.assert_allclose(measures(Answers(*np.transpose(answers))).T, expected)


@pytest.mark.parametrize("form", ["trec", "table", "dict", "single"])
def test_scores_equal_pytrec_evals(form, trained, data_dir, tmp_path):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    model, toy, rng = vlmo_jax.load(trained), Dataset("toy", data_dir), np.random.default_rng(0)
    records = list(toy["test"])
    ids, asked = [each.id for each in records], {f"{x.id}#0": x.captions[0] for x in records[:20]}
    if form in ("table", "dict"):
        asked = {f"{text}, left": f"{text}, left" for text in asked.values()}
    most, grades = (1, [2]) if form == "single" else (15, [-1, 0, 1, 2, 3])
    qrels = {
        query: {str(x): int(rng.choice(grades)) for x in rng.choice(ids, 1 + rng.integers(most))}
        for query in asked
    }
    qrels[next(iter(asked))] = {ids[0]: 0}
    line = '"{}",{},{}' if form == "table" else "{} 0 {} {}"
    lines = [line.format(query, *cell) for query, row in qrels.items() for cell in row.items()]
    (file := tmp_path / "qrels").write_text(
        "\n".join(["query,image,relevance"] * (form == "table") + lines)
    )
    found = vlmo_jax.evaluate(model, toy, qrels=qrels if form == "dict" else file)

    scores = model.similarity(asked.values(), [each.frames[0] for each in records]).tolist()
    run = {
        query: dict(zip(ids, row, strict=True)) for query, row in zip(asked, scores, strict=True)
    }
    names = {"ndcg10": "ndcg_cut_10", "map": "map", "mrr": "recip_rank"}
    theirs = (
        pytrec_eval.RelevanceEvaluator(qrels, {*names.values(), "success"}).evaluate(run).values()
    )
    for ours, name in names.items():
        assert found.scores[ours] == pytest.approx(100 * np.mean([x[name] for x in theirs]))
    answered = [each["success_5"] for each in theirs if each["map"]]
    assert found.scores["t2v_r5"] == pytest.approx(100 * np.mean(answered))


@pytest.mark.parametrize(
    "content",
    [
        "shop/a.jpg#1 0 shop/a.jpg 2\n\nshop/a.jpg#1\tQ0\tb 1\r\n",
        "query-id\tcorpus-id\tscore\nshop/a.jpg#1\ta\t2\nshop/a.jpg#1\tb.jpg\t1\n",
        "\ufeffIn May\n\nQuery;Image;Relevance\ncrimson;a.jpg;2.0\n;;\n crimson\xa0;b.jpg;1\n",
    ],
)
def test_each_form_gives_the_same_grades(content, tmp_path):
    (tmp_path / "qrels.txt").write_text(content)
    texts, grades, _ = Qrels.read(tmp_path / "qrels.txt").on(RECORDS, "shop/test")
    assert texts == ["crimson"] and grades.toarray().tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("q1 0 b.jpg 1", "no caption's id"),
        ("qid,image,score\nq1,b.jpg,1", "no caption's id"),
        ("b.jpg 0 c.jpg 1", "not in shop/test"),
        ("b.jpg 0 b.jpg 1\nb.jpg b.jpg 1", "row 2 has 3 cells"),
        ("b.jpg 0 b.jpg 1\nb.jpg 0 b.jpg 2", "second grade"),
        ("b.jpg 0 b.jpg 0", "no grade above 0"),
        ("query,image,relevance\nred,b.jpg,high", "row 2 has the grade 'high'"),
        ("query,image,relevance\n,b.jpg,1", "needs both"),
        ("query,image\nred,b.jpg", "no column 'relevance'"),
        (json.dumps({"red": {"b.jpg": 1}}), "Qrels are a table"),
        ("", "Qrels are a table"),
    ],
)
def test_mistakes(content, words, tmp_path):
    (tmp_path / "qrels.txt").write_text(content)
    with pytest.raises(vlmo_jax.UserError, match=words):
        Qrels.read(tmp_path / "qrels.txt").on(RECORDS, "shop/test")
