"""A picture keeps its split, and none that is held out is trained on."""

import json
import random
import shutil
from dataclasses import replace
from functools import partial

import pytest
from PIL import ExifTags, Image

from tests.data.test_builder import example
from tests.helpers import encoded, noise_picture, write_video
from vlmo_jax import UserError
from vlmo_jax.data import Example, annotate, build, find_words
from vlmo_jax.data.writing import writer
from vlmo_jax.data.writing.holdout import Holdout, rank
from vlmo_jax.pipeline.datasets import Dataset

SHARES = {"val": 0.1, "test": 0.2, "probe": 0.05}


def cut(numbers, folder, keep=False):
    """Each number's split. With `keep`, the next cut in the folder replaces this one."""
    examples = {number: Example(str(number), "train", captions=[str(number)]) for number in numbers}
    holdout = Holdout(SHARES, list(map(rank, examples.values())), folder)
    if keep:
        holdout.save(folder)
    return {number: holdout.split_of(each) for number, each in examples.items()}


def ids(data_dir):
    dataset = Dataset("a", str(data_dir))
    return {split: [each.id for each in dataset[split]] for split in dataset.manifest["splits"]}


@pytest.mark.parametrize("seed", range(8))
def test_no_picture_changes_its_split_as_rows_come_and_go(seed, tmp_path):
    chance = random.Random(seed)
    pool = chance.sample(range(10**6), chance.choice([12, 30, 100]))
    seen = cut(pool[:4], tmp_path, keep=True)
    assert set(seen.values()) == {"train", *SHARES}
    trained = next(number for number in seen if seen[number] == "train")
    for _ in range(5):
        rows = [trained, *chance.sample(pool, chance.randint(4, len(pool)))]
        for number, split in cut(rows, tmp_path, keep=True).items():
            assert seen.setdefault(number, split) == split


def test_a_split_depends_on_the_picture_alone_and_has_about_its_share(tmp_path):
    whole = cut(range(5000), tmp_path)
    for split, share in SHARES.items():
        assert list(whole.values()).count(split) == pytest.approx(5000 * share, rel=0.15)
    for seed in range(4):
        part = cut(random.Random(seed).sample(range(5000), 300), tmp_path)
        assert part.items() <= whole.items()


@pytest.mark.parametrize("size", [4, 5, 8, 13])
def test_a_small_dataset_has_every_split_and_growing_it_holds_out_no_trained_picture(
    size, tmp_path
):
    small, large = (cut(range(100 * size, 100 * size + n), tmp_path) for n in (size, 3 * size))
    assert set(small.values()) == set(large.values()) == {"train", *SHARES}
    assert all(large[number] == "train" for number in small if small[number] == "train")


def test_the_cut_outlives_annotate_and_prepare(tmp_path):
    examples = [example(number) for number in range(40)]
    build(examples[:3].copy, "a", str(tmp_path), {"val": 0.01, "test": 0.01})
    before = ids(tmp_path)
    annotate("a", find_words()._replace(start=lambda: lambda image: []), str(tmp_path))
    build(examples.copy, "a", str(tmp_path), {"test": 0.01, "val": 0.01}, overwrite=True)
    after = ids(tmp_path)
    assert len(before) == 3 and all(before[split][0] in after[split] for split in before)


def test_what_is_held_out_is_left_out_of_train_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 3000)
    train = [example(number) for number in range(10)]
    copies = {0: "test", 4: "val", 5: "test_hard", 9: "test", 7: "train_small"}
    others = [replace(train[n], id=f"copy {n}", split=split) for n, split in copies.items()]
    folder, sizes = build((others[:2] + train + others[2:]).copy, "a", str(tmp_path))
    assert ids(tmp_path)["train"] == list("123678") and len(ids(tmp_path)["test"]) == 2
    assert (sizes["train"]["held_out"], sizes["train"]["captions"]) == (4, 6)
    report = list(map(json.loads, (folder / "skipped.jsonl").read_text().splitlines()))
    assert [line["id"] for line in report] == list("0459")
    assert "'copy 4' in val" in report[1]["problem"]
    with pytest.raises(UserError, match="Every picture of train is in another split"):
        build([train[0], others[0]].copy, "b", str(tmp_path))


@pytest.mark.parametrize(("format", "other"), [("JPEG", "JPEG"), ("PNG", "PNG"), ("PNG", "TIFF")])
def test_a_copy_with_other_tags_or_another_lossless_format_is_left_out(format, other, tmp_path):
    picture, stranger = (noise_picture(seed, (301, 203)) for seed in (0, 1))
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Sam"
    files = {
        "tagged": ("train", encoded(picture, other, exif=exif.tobytes())),
        "stranger": ("train", encoded(stranger, format)),
        "plain": ("test", encoded(picture, format)),
    }
    examples = [Example(id, split, [partial(bytes, file)]) for id, (split, file) in files.items()]
    build(examples.copy, "a", str(tmp_path))
    assert ids(tmp_path) == {"train": ["stranger"], "test": ["plain"]}


@pytest.mark.parametrize("held_out", ["v", "copy"])
def test_only_a_clip_that_overlaps_a_held_out_one_is_left_out(held_out, prepare, tmp_path):
    write_video(tmp_path / "v.mp4")
    shutil.copy(tmp_path / "v.mp4", tmp_path / "copy.mp4")
    rows = ["v,a,train,0,1", "v,b,train,0.5,1.5", f"{held_out},c,test,1,2"]
    (tmp_path / "t.csv").write_text("\n".join(["file,caption,split,start,end", *rows]))
    assert [each.captions for each in prepare("table", tmp_path / "t.csv")["train"]] == [("a",)]


@pytest.mark.parametrize(
    ("format", "source", "named"),
    [
        ("table", "t.csv", "t.csv, row 3"),
        ("sidecar", "set", "unseen/a.png"),
        ("images", "set", "unseen/a.png"),
        ("text", "texts", "unseen.txt:1"),
    ],
)
def test_no_split_beside_named_ones_needs_the_flag(format, source, named, prepare, tmp_path):
    (tmp_path / "texts").mkdir()
    for seed, folder in enumerate(["test", "unseen"]):
        (tmp_path / "set" / folder).mkdir(parents=True)
        (tmp_path / f"set/{folder}/a.png").write_bytes(encoded(noise_picture(seed)))
        (tmp_path / f"set/{folder}/a.txt").write_text(folder)
        (tmp_path / f"texts/{folder}.txt").write_text(folder)
    (tmp_path / "t.csv").write_text("file,caption,split\nset/test/a,a,test\nset/unseen/a,b, ")
    assert f"no split: 1, the first being {named}." in prepare(format, tmp_path / source)
    splits = prepare(format, tmp_path / source, "--split=val")
    assert {name: len(records) for name, records in splits.items()} == {"test": 1, "val": 1}
