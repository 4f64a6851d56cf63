"""Hugging Face's downloads, a folder for each class, and captions beside their pictures."""

import json
import tarfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.helpers import encoded, noise_picture, write_video

PICTURES = [encoded(noise_picture(seed), "JPEG") for seed in range(4)]


def write_parquet(path, rows, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows, metadata=metadata)
    pyarrow.parquet.write_table(table, path, row_group_size=2)


def hub_row(number, text):
    return {"image": {"bytes": PICTURES[number], "path": None}, "text": text}


def contents(splits):
    return {
        name: [(PICTURES.index(record.frames[0]), *record.captions) for record in records]
        for name, records in splits.items()
    }


def captions(splits):
    return {name: {r.id: r.captions for r in records} for name, records in splits.items()}


@pytest.mark.parametrize(
    "names",
    [
        [
            "data/train-00000-of-00002-ab12",
            "data/train-00001-of-00002-cd",
            "data/validation-0-of-1",
        ],
        ["default/train/0000", "default/train/0001", "default/validation/0000"],
        ["set-train-000", "set-train-001", "set-val-000"],
    ],
)
def test_parquet_shards_with_embedded_pictures(names, prepare, tmp_path):
    shards = [
        [hub_row(0, "a"), hub_row(1, "b"), hub_row(0, "c")],
        [hub_row(2, "d"), hub_row(1, "e")],
    ]
    for name, rows in zip(names, [*shards, [hub_row(3, "f")]], strict=True):
        write_parquet(tmp_path / f"hub/{name}.parquet", rows)
    (tmp_path / "hub/dataset_infos.json").write_text("{}")
    expected = {"train": [(0, "a", "c"), (1, "b", "e"), (2, "d")], "val": [(3, "f")]}
    assert contents(prepare("table", tmp_path / "hub")) == expected


def test_other_splits_and_subsets_are_never_merged(prepare, tmp_path):
    for number, name in enumerate(["en/train", "en/test_hard", "en/extra", "de/train"]):
        write_parquet(tmp_path / f"hub/{name}-00000-of-00001.parquet", [hub_row(number, "a")])
    assert "each hold a train split" in prepare("table", tmp_path / "hub")
    assert set(prepare("table", tmp_path / "hub/en")) == {"train", "test_hard", "extra"}


def test_save_to_disk_with_class_labels(prepare, tmp_path):
    label = {"_type": "ClassLabel", "names": ["cat", "sea_lion"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    table = pa.Table.from_pylist([hub_row(0, "") | {"label": 1}], metadata=metadata)
    (folder := tmp_path / "saved/test").mkdir(parents=True)
    with pa.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as writer:
        writer.write(table)
    splits = prepare("table", folder.parent, "--caption_column=label")
    assert contents(splits) == {"test": [(0, "sea lion")]}


def test_img2datasets_parquet_lists_failed_downloads(prepare, tmp_path):
    rows = [{"jpg": each, "caption": "a"} for each in (None, PICTURES[0], b"<html>", None)]
    write_parquet(path := tmp_path / "00000.parquet", rows)
    assert contents(prepare("table", path)) == {"train": [(0, "a")]}
    assert len(next(tmp_path.glob("datasets/*/*/skipped.jsonl")).read_text().splitlines()) == 3
    message = prepare("table", path, "--file_column=caption", "--caption_column=jpg", "--overwrite")
    assert f"its caption is {len(PICTURES[0])} bytes" in message


def test_an_embedded_video(prepare, tmp_path):
    content = write_video(tmp_path / "a.mp4", range(3)).read_bytes()
    write_parquet(path := tmp_path / "t.parquet", [{"video": content, "caption": "a"}])
    assert len(prepare("table", path, "--file_column=video")["train"][0].frames) == 3


@pytest.mark.parametrize("one_table", [False, True])
def test_imagefolder(one_table, prepare, put, tmp_path):
    put("set/train/0.jpg", "set/validation/0.jpg")
    for split in ("train", "validation"):
        folder, name = ("set", f"{split}/0.jpg") if one_table else (f"set/{split}", "0.jpg")
        with (tmp_path / folder / "metadata.jsonl").open("a") as table:
            print(json.dumps({"file_name": name, "text": split}), file=table)
    splits = prepare("table", tmp_path / "set")
    expected = {"train": {"train/0.jpg": ("train",)}, "val": {"validation/0.jpg": ("validation",)}}
    assert captions(splits) == expected
    assert splits["val"][0].frames == ((tmp_path / "set/validation/0.jpg").read_bytes(),)


def test_classes_where_one_is_called_train(prepare, put, tmp_path):
    put("set/train/0.png", "set/sea_lion/deep/1.JPG", "set/sea_lion/@eaDir/1.jpg", "set/loose.png")
    records = prepare("classes", tmp_path / "set")["train"]
    assert [(r.id, r.captions, r.columns) for r in records] == [
        ("sea_lion/deep/1.JPG", ("sea lion",), {"class": ("sea_lion",)}),
        ("train/0.png", ("train",), {"class": ("train",)}),
    ]
    assert "holds no folder with pictures" in prepare(
        "classes", tmp_path / "set/train", "--overwrite"
    )


def test_classes_under_splits(prepare, put, vlmo, tmp_path):
    put("set/Train/cat/0.png", "set/valid/cat/0.png", "set/test/unlabelled.png")
    (tmp_path / "set/valid/cat/loop").symlink_to(tmp_path / "set")
    expected = {"train": {"Train/cat/0.png": ("cat",)}, "val": {"valid/cat/0.png": ("cat",)}}
    assert captions(prepare("classes", tmp_path / "set")) == expected
    _, printed = vlmo("prepare", "classes", tmp_path / "set", "--name=b", f"--data_dir={tmp_path}")
    assert "1, the first being test/unlabelled.png" in printed


def test_sidecar_captions(prepare, put, vlmo, tmp_path):
    put("set/10_thing/a.png", "set/10_thing/b.v2.jpg", "set/10_thing/bare.png", "set/test/a.png")
    assert "vlmo prepare images" in prepare("sidecar", tmp_path / "set")
    texts = {"10_thing/a.TXT": "x, y\n\nz\n", "10_thing/b.v2.jpg.txt": "b", "test/a.caption": "t"}
    for name, text in (texts | {"lost.txt": "l"}).items():
        (tmp_path / "set" / name).write_text(text)
    assert captions(prepare("sidecar", tmp_path / "set", "--split=train")) == {
        "train": {
            "10_thing/a.png": ("x, y", "z"),
            "10_thing/b.v2.jpg": ("b",),
            "10_thing/bare.png": (),
        },
        "test": {"test/a.png": ("t",)},
    }
    _, printed = vlmo(
        "prepare",
        "sidecar",
        tmp_path / "set",
        "--name=b",
        "--split=train",
        f"--data_dir={tmp_path}",
    )
    assert "Empty texts: 1" in printed and "lost.txt" in printed


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("default/train/0000.parquet", "default/test_hard/0000.parquet", "test_hard"),
        ("train/metadata.parquet", "unseen/metadata.parquet", "unseen"),
        ("train-000.parquet", "holdout-000.parquet", "holdout"),
        ("000.parquet", "eval-000.parquet", "eval"),
        ("data/train-00000-of-00001.arrow", "data/test-00000-of-00001.arrow", "test"),
        ("0.0.0/ab12/mnist-train.arrow", "0.0.0/ab12/mnist-test.arrow", "test"),
    ],
)
def test_no_other_split_joins_train(train, other, split, prepare, tmp_path):
    for number, name in enumerate([train, other, "cache-0a1b.arrow"]):
        path, rows = tmp_path / "hub" / name, [hub_row(number, "a")]
        if name.startswith("cache"):
            path = (tmp_path / "hub" / other).with_name(name)
        write_parquet(path, rows)
        if path.suffix == ".arrow":
            table = pa.Table.from_pylist(rows)
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write(table)
    flags = [] if "train" in train else ["--split=train"]
    splits = prepare("table", tmp_path / "hub", *flags)
    assert contents(splits) == {"train": [(0, "a")], split: [(1, "a")]}


def test_one_metadata_table_above_deeper_splits(prepare, put, tmp_path):
    put(*(names := ["images/train/0.jpg", "images/test/0.jpg"]))
    (tmp_path / "metadata.csv").write_text("file_name,text\n" + ",a\n".join([*names, ""]))
    assert set(prepare("table", tmp_path)) == {"train", "test"}


@pytest.mark.parametrize("layout", ["data/{split}/{label}", "{label}/{split}"])
def test_classes_in_other_layouts(layout, prepare, put, tmp_path):
    expected = {"train": ["cat", "dog"], "test": ["cat"]}
    for split, labels in expected.items():
        put(*(f"set/{layout.format(split=split, label=label)}/0.png" for label in labels))
    splits = prepare("classes", tmp_path / "set")
    assert {name: [r.captions[0] for r in records] for name, records in splits.items()} == expected


@pytest.mark.parametrize("suffix", ["gif", "webp", "mkv", "avi"])
def test_what_moves_is_a_video_in_a_cell_and_in_a_tar(suffix, prepare, tmp_path):
    path = tmp_path / f"a.{suffix}"
    if suffix in ("mkv", "avi"):
        write_video(path, range(3))
    else:
        first, *others = map(noise_picture, range(3))
        first.save(path, save_all=True, append_images=others, duration=100)
    write_parquet(table := tmp_path / "t.parquet", [{"file": path.read_bytes(), "caption": "a"}])
    with tarfile.open(tar := tmp_path / "t.tar", "w") as archive:
        archive.add(path, path.name)
    for source in [("table", table), ("webdataset", tar)]:
        assert len(prepare(*source, "--overwrite")["train"][0].frames) == 3


def test_several_classes_a_path_with_no_bytes_and_a_kept_picture(prepare, put, tmp_path):
    put("a.jpg")
    labels = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    row = {"image": {"bytes": None, "path": "a.jpg"}, "text": [1, 0], "mask": PICTURES[0]}
    metadata = json.dumps({"info": {"features": {"text": labels}}})
    write_parquet(path := tmp_path / "t.parquet", [row], huggingface=metadata)
    assert "its mask is not text" in prepare("table", path, "--columns=mask")
    assert captions(prepare("table", path)) == {"train": {"a.jpg": ("dog", "cat")}}
