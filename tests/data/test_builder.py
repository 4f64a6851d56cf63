import json
import subprocess
import sys
from functools import partial

import pytest
import tensorflow_datasets as tfds

from tests.helpers import encoded, noise_picture
from vlmo_jax import UserError
from vlmo_jax.data import build, messages
from vlmo_jax.data.example import Example
from vlmo_jax.data.rendered.signs import WORDS, posters
from vlmo_jax.data.writing import writer
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Detection, Question, Record, Word, example_proto, features

PICTURE = encoded(noise_picture())


def example(id, split="train", content=None, **fields):
    if content is None:
        content = encoded(noise_picture(list(str(id).encode())))
    return Example(str(id), split, [partial(bytes, content)], [f"caption {id}"], **fields)


def files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_plain_tfds_opens_it_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 4 * len(PICTURE))
    folder, _ = build(lambda: map(example, range(10)), "mine", str(tmp_path))
    source = tfds.data_source("mine", split="train", data_dir=tmp_path)
    assert len(list(folder.glob("*array_record*"))) > 2
    assert [(row["id"], row["frames"]) for row in source] == [
        (b"%d" % n, [example(n).pictures[0]()]) for n in range(10)
    ]
    assert set(source[0]) == {
        "id",
        "frames",
        "captions",
        "scene_text",
        "objects",
        "questions",
        "label",
        "columns",
        "query_pictures",
    }


def test_holdout_is_by_picture_and_blind_to_order(tmp_path):
    examples = [example(n, group=f"pair {n // 2}") for n in range(100)]
    results = []
    for name, order in {"a": examples, "b": examples[::-1]}.items():
        build(order.copy, name, str(tmp_path), {"val": 0.1, "test": 0.2})
        dataset = Dataset(name, str(tmp_path))
        results.append({s: {int(r.id) for r in dataset[s]} for s in ("train", "val", "test")})
    assert results[0] == results[1]
    assert sum(map(len, results[0].values())) == 100
    assert all(id ^ 1 in ids for ids in results[0].values() for id in ids)


def members(tmp_path, examples, holdout):
    build(examples.copy, "a", str(tmp_path), holdout, overwrite=True)
    dataset = Dataset("a", str(tmp_path))
    return {split: {record.id for record in dataset[split]} for split in holdout}


def test_adding_a_split_moves_no_other(tmp_path):
    examples = [example(n, content=encoded(noise_picture(n))) for n in range(50)]
    shares = {"probe": 0.1, "val": 0.2, "test": 0.3}
    together = members(tmp_path, examples, shares)
    assert len(together["probe"]) < len(together["test"])
    for split, share in shares.items():
        assert members(tmp_path, examples, {split: share})[split] == together[split]
    assert members(tmp_path, examples, {"test": 0.1})["test"] < together["test"]


def test_holdout_is_blind_to_how_paths_are_spelled(prepare, put, tmp_path):
    put(*(f"img/{n}.png" for n in range(20)))
    (tmp_path / "copy.png").write_bytes((tmp_path / "img/0.png").read_bytes())
    results = []
    for spelling in ("img/{}.png", f"{tmp_path}/img/{{}}.png", ".\\img\\..\\img\\{}"):
        rows = [f"{spelling.format(n)},{n}" for n in range(20)]
        (tmp_path / "t.csv").write_text("\n".join(["file,caption", *rows, "copy.png,copy"]))
        splits = prepare("table", tmp_path / "t.csv", "--holdout=test:0.5", "--overwrite")
        results.append({record.captions[0] for record in splits["test"]})
    assert results[0] == results[1] == results[2] and 5 <= len(results[0]) <= 15
    assert ("0" in results[0]) == ("copy" in results[0])


def test_a_record_is_stored_as_tfds_would_store_it():
    box = (0.0, 0.25, 0.5, 1.0)
    asked = Question("q", "é?", "a", ("a", "b"))
    found = (Word("犬", box),), (Detection(1, "dog", box, 0.5),), {"class": ("c",)}
    record = Record("id", (b"\xff", b"2"), ("one",), (asked,), 1, *found, (b"\xfe",))
    content = {
        "id": "id",
        "frames": [b"\xff", b"2"],
        "captions": ["one"],
        "scene_text": [{"word": "犬", "box": list(box)}],
        "objects": [{"frame": 1, "tag": "dog", "box": list(box), "score": 0.5}],
        "questions": [{"id": "q", "text": "é?", "answer": "a", "answers": '["a", "b"]'}],
        "columns": [{"name": "class", "values": '["c"]'}],
        "label": 1,
        "query_pictures": [b"\xfe"],
    }
    empty = {name: [] for name in content} | {"id": "id", "label": -1}
    parse = example_proto().FromString
    for ours, theirs in [(record, content), (Record("id"), empty)]:
        assert parse(ours.serialize()) == parse(features().serialize_example(theirs))
        assert Record.parse(ours.serialize()) == ours


def test_a_log_shows_progress_unless_it_is_silenced(tmp_path, capsys, caplog, monkeypatch):
    monkeypatch.setattr(messages, "FIRST_LINE_AFTER", 0)
    build(lambda: map(example, range(3)), "a", str(tmp_path))
    printed = capsys.readouterr().out
    assert "\r" not in printed
    assert [line[:11] for line in printed.splitlines()] == ["Checking a:", "Preparing a"]
    with caplog.at_level("ERROR", "vlmo_jax"):
        build(lambda: map(example, range(3)), "b", str(tmp_path))
    assert capsys.readouterr() == ("", "")


def test_a_wrong_column_loads_no_heavy_library(tmp_path):
    (tmp_path / "t.csv").write_text("path,caption\n")
    script = """
import sys, vlmo_jax.commands
vlmo_jax.commands.main(["prepare", "table", "t.csv", "--name=a", "--data_dir=."])
print({"jax", "grain", "tensorflow_datasets", "pyarrow"}.intersection(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"no column" in done.stderr and done.stdout == b"set()\n"


def test_tfds_is_loaded_before_any_thread_decodes(tmp_path):
    loaded = []

    def picture():
        loaded.append(example_proto.cache_info().currsize)
        return PICTURE

    example_proto.cache_clear()
    build(lambda: [Example("0", "train", [picture])], "a", str(tmp_path))
    assert set(loaded) == {1}


def test_max_side_shrinks_and_is_recorded(tmp_path):
    build(lambda: [example(0)], "a", str(tmp_path), max_side=12)
    dataset = Dataset("a", str(tmp_path))
    assert open_picture(dataset["train"][0].frames[0]).size == (12, 8)
    assert dataset.manifest["max_side"] == 12


def test_training_skips_broken_pictures_and_evaluation_does_not(tmp_path):
    good = [example(0), example(1, "test")]
    folder, sizes = build(lambda: [*good, example(2, content=b"")], "a", str(tmp_path))
    assert sizes["train"]["skipped"] == 1
    assert json.loads((folder / "skipped.jsonl").read_text())["id"] == "2"

    broken = [*good, example(3, "test", PICTURE[:99])]
    with pytest.raises(UserError, match="--skip_broken"):
        build(broken.copy, "b", str(tmp_path))
    build(broken.copy, "b", str(tmp_path), skip_broken=True)
    assert Dataset("b", str(tmp_path))["test"].skipped == 1


@pytest.mark.parametrize("name", ["old", "new"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_a_failure_leaves_nothing_and_harms_nothing(name, failure, tmp_path):
    def fail():
        raise failure

    build(lambda: [example(0)], "old", str(tmp_path))
    before, examples = files(tmp_path), [*map(example, range(600)), Example("x", "train", [fail])]
    with pytest.raises(failure):
        build(examples.copy, name, str(tmp_path), overwrite=True)
    assert files(tmp_path) == before


def test_replacing_needs_a_flag_and_spares_other_peoples_datasets(tmp_path):
    build(lambda: [example(0)], "a", str(tmp_path))
    with pytest.raises(UserError, match="--overwrite"):
        build(lambda: [example(1)], "a", str(tmp_path))
    build(lambda: [example(1)], "a", str(tmp_path), overwrite=True)
    assert [record.id for record in Dataset("a", str(tmp_path))["train"]] == ["1"]
    (tmp_path / "theirs/1.0.0").mkdir(parents=True)
    with pytest.raises(UserError, match="not made by vlmo"):
        build(lambda: [example(1)], "theirs", str(tmp_path), overwrite=True)


def test_a_poster_is_captioned_by_words_that_training_never_shows():
    words = {"train": set(), "val": set(), "test": set()}
    for example in posters(seed=0):
        words[example.split].update(example.captions[0].split())
    shown = {split: each & set(WORDS) for split, each in words.items()}
    assert len(shown["test"] - shown["train"]) > 0.9 * len(shown["test"]) > 0
