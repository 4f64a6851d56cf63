"""Datasets that TFDS built, and ours under a name that TFDS also has."""

import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorboardX.record_writer import RecordWriter

from tests.helpers import encoded, noise_picture

PICTURES = [encoded(noise_picture(seed), "JPEG") for seed in range(4)]
FEATURES = tfds.features.FeaturesDict(  # as coco_captions has them, and a class
    {
        "image": tfds.features.Image(encoding_format="jpeg"),
        "image/filename": tfds.features.Text(),
        "captions": tfds.features.Sequence({"text": np.str_, "id": np.int64}),
        "label": tfds.features.ClassLabel(names=["cat", "sea_lion"]),
    }
)


def build_with_tfds(folder, format):
    """TFDS writes all but TFRecord's frames, for which it needs TensorFlow."""
    folder.mkdir(parents=True)
    identity = tfds.core.DatasetIdentity("theirs", tfds.core.Version(folder.name), str(folder), "m")
    info, splits = tfds.core.DatasetInfo(builder=identity, features=FEATURES), []
    info.set_file_format(format)
    for split, numbers in {"train": [0, 1], "restval": [2], "validation": [3]}.items():
        examples = [
            {
                "image": io.BytesIO(PICTURES[n]),
                "image/filename": f"{n}.jpg",
                "captions": [{"text": f"é {n} {k}", "id": k} for k in range(2)],
                "label": n % 2,
            }
            for n in numbers
        ]
        contents = [FEATURES.serialize_example(example) for example in examples]
        path = folder / f"theirs-{split}.{format}-00000-of-00001"
        if format == "tfrecord":
            writer = RecordWriter(str(path))
            for content in contents:
                writer.write(content)
            writer.close()
        else:
            adapter = tfds.core.file_adapters.ADAPTER_FOR_FORMAT[tfds.core.FileFormat(format)]
            adapter.write_examples(path, enumerate(contents))
        template = tfds.core.ShardedFileTemplate(
            folder, dataset_name="theirs", split=split, filetype_suffix=format
        )
        splits.append(tfds.core.SplitInfo(split, [len(numbers)], 0, template))
    info.set_splits(tfds.core.SplitDict(splits))
    info.write_to_directory(folder)
    return folder


@pytest.mark.parametrize("format", ["tfrecord", "array_record", "parquet"])
def test_each_of_tfds_file_formats(format, prepare, tmp_path):
    build_with_tfds(tmp_path / "datasets/theirs/2014/1.1.0", format)
    splits = prepare("tfds", "theirs", "--columns=captions/id,label")
    assert {name: [r.id for r in records] for name, records in splits.items()} == {
        "train": ["0.jpg", "1.jpg", "2.jpg"],
        "val": ["3.jpg"],
    }
    (record,) = splits["val"]
    assert (record.frames, record.captions) == ((PICTURES[3],), ("é 3 0", "é 3 1"))
    assert record.columns == {"captions/id": ("0", "1"), "label": ("sea lion", "sea lion")}


def test_names_features_and_damage(prepare, tmp_path):
    assert "tfds build theirs" in prepare("tfds", "theirs")
    for name in ("a/1.9.0", "b/1.0.0", "a/1.10.0"):
        folder = build_with_tfds(tmp_path / "datasets/theirs" / name, "tfrecord")
    assert "configs 'a', 'b'" in prepare("tfds", "theirs")
    assert "'captions/text'" in prepare("tfds", folder, "--caption_feature=alt")
    shard = next(folder.glob("*-train.*"))
    shard.write_bytes(shard.read_bytes()[:-99])
    assert f"{shard} is not a whole shard" in prepare("tfds", "theirs/a")
    (record,) = prepare("tfds", "theirs/a:1.9.0", "--caption_feature=label")["val"]
    assert record.captions == ("sea lion",)


def test_a_dot_is_the_current_folder(prepare, tmp_path, monkeypatch):
    build_with_tfds(tmp_path / "datasets/theirs/1.0.0", "tfrecord")
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    assert "No TFDS dataset '.'" in prepare("tfds", ".")


def test_a_name_that_tfds_also_has(vlmo, put, tmp_path):
    put("photos/a.png")
    _, printed = vlmo(
        "prepare", "images", tmp_path / "photos", "--name=coco", "--data_dir", tmp_path
    )
    folder = str(tmp_path / "coco/1.0.0")
    assert f"tfds.builder_from_directory({folder!r})" in printed
    assert tfds.builder_from_directory(folder).as_data_source("train")[0]["id"] == b"a.png"
