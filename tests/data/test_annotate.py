import json
import string
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.helpers import REAL_DATA, needs_real_data, noise_picture
from vlmo_jax.data.annotating import annotators
from vlmo_jax.media.ocr import recognise
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Word

pytest.importorskip("rapidocr")


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def test_an_interrupted_run_harms_nothing_and_goes_on(photos, tmp_path, vlmo, monkeypatch):
    for n in range(5):
        noise_picture(n, (10 + n, 10)).save(photos / f"{n}.png")
    where, read = f"--data_dir={tmp_path}/data", []
    vlmo("prepare", "images", photos, "--name=d", "--holdout=val:0.2", where)

    def records():
        dataset = Dataset("d", f"{tmp_path}/data")
        return [record for split in ("train", "val") for record in dataset[split]]

    def widths(image):
        read.append(image.width)
        if read.count(12) == 1 and image.width == 12:
            raise KeyboardInterrupt
        return (Word(f"é {image.width}", (0, 0, 0.5, 1)),)

    before = records()
    monkeypatch.setattr(annotators, "recognise", widths)
    assert vlmo("annotate", "d", "--ocr", where)[0] == 130
    assert records() == before
    with (tmp_path / "data/d/scene_text-progress.txt").open("a") as journal:
        journal.write('\n0123 [["cut sh')

    assert vlmo("annotate", "d", "--ocr", where)[0] == 0
    assert sorted(read) == [10, 11, 12, 12, 13, 14]  # only the interrupted one was read twice
    words = [(Word(f"é {10 + int(each.id[0])}", (0, 0, 0.5, 1)),) for each in before]
    assert records() == [replace(r, scene_text=w) for r, w in zip(before, words, strict=True)]
    assert [path.name for path in (tmp_path / "data").glob("*/*")] == ["1.0.0"]
    assert "Pass --overwrite" in vlmo("annotate", "d", "--ocr", where)[1]


@pytest.mark.parametrize("size", [(1, 1), (3, 400), (400, 3)])
def test_a_blank_picture_of_any_shape_has_no_words(size):
    assert recognise(Image.new("RGB", size, "white")) == ()


def overlap(a, b):
    """Intersection over union."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = np.prod(np.maximum(sides, 0))
    return shared / (sum(np.prod(np.subtract(box[2:], box[:2])) for box in (a, b)) - shared)


@needs_real_data
def test_real_ocr_agrees_with_icdar_2003(photos, tmp_path, vlmo):
    folder = REAL_DATA / "scene_text" / "icdar2003"
    labels = list(map(json.loads, (folder / "annotations.jsonl").read_text().splitlines()))[::25]
    labels.append(labels[0])
    for n, each in enumerate(labels[:-1]):
        (photos / f"{n}.jpg").write_bytes((folder / "images" / each["filename"]).read_bytes())
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone saves it: on its side, with a tag that says so
    sideways = Image.open(photos / "0.jpg").transpose(Image.Transpose.ROTATE_90)
    sideways.save(photos / "rotated.jpg", exif=exif, quality=95)
    vlmo("prepare", "images", photos, "--name=d", f"--data_dir={tmp_path}")
    assert vlmo("annotate", "d", "--ocr", f"--data_dir={tmp_path}")[0] == 0

    agreed = []
    for record, each in zip(Dataset("d", str(tmp_path))["train"], labels, strict=True):
        stored = [(text.strip(string.punctuation).lower(), box) for text, box in record.scene_text]
        size = [each["width"], each["height"]] * 2
        published = [(w["text"].lower(), np.divide(w["bbox"], size)) for w in each["words"]]
        agreed.append(
            [any(t == text and overlap(b, box) > 0.5 for t, b in stored) for text, box in published]
        )
    print([f"{sum(each)}/{len(each)}" for each in agreed])
    assert np.mean(np.concatenate(agreed)) > 0.6
    assert agreed[-1] == agreed[0] and any(agreed[-1])
