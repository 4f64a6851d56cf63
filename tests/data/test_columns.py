import json

from tests.stored.test_formats import FOLDER
from vlmo_jax.data import annotate
from vlmo_jax.data.annotating.annotators import find_words
from vlmo_jax.pipeline.datasets import Dataset

TABLE = """file,caption,Lang,Shop/Id
a.png,a dog,en,007
a.png,,fr,008
b.png,,de,009
a.png,ein Hund,de,
"""


def test_kept_columns_follow_the_captions_and_outlive_annotate(prepare, put, tmp_path):
    put("a.png", "b.png")
    (tmp_path / "t.csv").write_text(TABLE)
    records = prepare("table", tmp_path / "t.csv", "--columns=lang,Shop/Id")["train"]
    assert [(r.captions, r.columns) for r in records] == [
        (("a dog", "ein Hund"), {"lang": ("en", "de"), "Shop/Id": ("007", "")}),
        ((), {"lang": ("de",), "Shop/Id": ("009",)}),
    ]
    blind = find_words()._replace(start=lambda: lambda image: [])
    annotate("made", blind, str(tmp_path / "datasets"))
    split = Dataset("made", str(tmp_path / "datasets"))["train"]
    assert (split.columns, list(split)) == (("lang", "Shop/Id"), records)


def test_a_list_as_long_as_the_captions_is_shared_out(prepare, put, tmp_path):
    put("a.png")
    row = {"file": "a.png", "caption": ["x", "", "y"], "lang": ["en", "fr", "de"], "tags": [1]}
    (tmp_path / "t.jsonl").write_text(json.dumps(row))
    assert "no column 'size'" in prepare("table", tmp_path / "t.jsonl", "--columns=size")
    (record,) = prepare("table", tmp_path / "t.jsonl", "--columns=lang,tags")["train"]
    assert record.columns == {"lang": ("en", "de"), "tags": ("[1]", "[1]")}


def test_format_1_has_none():
    split = Dataset("signs", str(FOLDER))["val"]
    assert (split.columns, split[0].columns) == ((), {})
