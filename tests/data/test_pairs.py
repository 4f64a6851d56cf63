from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.helpers import encoded, noise_picture
from vlmo_jax import UserError
from vlmo_jax.data import prepare
from vlmo_jax.data.writing import checking

PICTURES = [encoded(noise_picture(n, (4, 4))) for n in range(90)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", "datasets")
    monkeypatch.chdir(tmp_path)
    for number, content in enumerate(PICTURES):
        Path(f"{number}.png").write_bytes(content)


def rows(pairs, picture=PICTURES.__getitem__):
    return [{"image": picture(a), "query_image": picture(b)} for a, b in pairs]


def file(number):
    return f"{number}.png"


def pairs_of(split):
    number = PICTURES.index
    return [(number(r.frames[0]), number(query)) for r in split for query in r.query_pictures]


def test_a_table_of_pairs_in_any_form():
    pairs = [(0, 1), (0, 2), (3, 2)]
    given = rows([(0, 1), (3, 2), (0, 2), (0, 1)])
    pyarrow.parquet.write_table(pa.Table.from_pylist(given), "t.parquet")
    Path("t.csv").write_text("Photos\nQuery Image;File\n1;0.png\n2.png;3\n2.png;0.png\n./1.png;0\n")
    Path("own.tsv").write_text("a\tb\n0.png\t1.png\n0.png\t2.png\n3.png\t2.png\n")
    own = {"file_column": "a", "query_column": "b"}
    for n, (table, options) in enumerate(
        [(given, {}), ("t.parquet", {}), ("t.csv", {}), ("own.tsv", own)]
    ):
        split = prepare(table, f"pairs{n}", **options)["train"]
        assert pairs_of(split) == pairs and not split.has_clips
        assert [record.captions for record in split] == [(), ()]


def test_a_product_keeps_its_caption_once_and_may_have_no_query():
    Path("t.csv").write_text(
        "file,query_file,caption,sku\n0.png,1.png,a hat,A\n0.png,2.png,a hat,A\n3.png,,a cap,B\n"
        "4.png,5.png,,C\n"
    )
    split = prepare("t.csv", "a", columns="sku")["train"]
    assert [(r.captions, r.columns["sku"], len(r.query_pictures)) for r in split] == [
        (("a hat",), ("A",), 2),
        (("a cap",), ("B",), 0),
        ((), ("C",), 1),
    ]


@pytest.mark.parametrize("picture", [file, PICTURES.__getitem__])
@pytest.mark.parametrize("seed", range(3))
def test_holdout_shares_no_picture_between_splits_and_loses_no_pair(seed, picture):
    """Pictures are drawn for either side, so pairs form chains."""
    pairs = set(map(tuple, np.random.default_rng(seed).integers(90, size=(45, 2)).tolist()))
    data = prepare(rows(sorted(pairs), picture), "a", holdout="val:0.2,test:0.2")
    found = [pairs_of(data[split]) for split in ("train", "val", "test")]
    assert sorted(pair for each in found for pair in each) == sorted(pairs)
    shown = [set(np.ravel(each)) for each in found]
    assert all(shown) and sum(map(len, shown)) == len(set().union(*shown))


def test_a_pair_that_joins_two_splits_never_moves_a_trained_picture_out():
    pairs = [(n, n + 40) for n in range(40)]
    first = prepare(rows(pairs), "a", holdout="test:0.5")
    trained, tested = pairs_of(first["train"]), pairs_of(first["test"])
    joining = [(a, b) for (a, _), (_, b) in zip(tested[:6], trained, strict=False)]
    data = prepare(rows(pairs + joining), "a", holdout="test:0.5", overwrite=True)
    assert pairs_of(data["test"]) == tested[6:]


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_a_web_of_pairs_that_would_swamp_a_split_stays_in_train(first):
    web = [(n, 89) for n in range(first, first + 30)]
    data = prepare(rows([*web, (60, 61), (62, 63), (64, 65)]), "a", holdout="val:0.45,test:0.45")
    assert set(web) <= set(pairs_of(data["train"]))


def test_given_splits_lose_from_train_what_a_held_out_pair_shows():
    train = rows([(0, 1), (2, 10), (3, 11), (10, 4), (11, 5)])
    train[1]["query_image"] = encoded(noise_picture(10, (4, 4)), "BMP")
    data = prepare({"train": train, "test": rows([(10, 11)])}, "a")
    assert pairs_of(data["train"]) == [(0, 1)]
    assert data.manifest["splits"]["train"]["held_out"] == 4


def test_a_broken_query_picture_costs_only_its_own_pair(monkeypatch):
    Path("2.png").write_bytes(b"no picture")
    given = rows([(0, 1), (0, 2), (0, 3)], file)
    data = prepare(given, "a")
    assert pairs_of(data["train"]) == [(0, 1), (0, 3)]
    assert "2.png" in (data.folder / "skipped.jsonl").read_text()
    with pytest.raises(UserError, match="query picture is broken"):
        prepare(given, "b", split="test")
    with pytest.raises(UserError, match=r"Missing files: 1, .*99\.png"):
        prepare(rows([(0, 99)], file), "b")
    with pytest.raises(UserError, match="overwrite=True"):
        prepare(rows([(0, 1), (0, 2), (0, 4)], file), "a")
    monkeypatch.setattr(checking, "MAX_QUERY_BYTES", len(PICTURES[1]))
    with pytest.raises(UserError, match="Lower --max_side"):
        prepare(given, "b")
