import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import REAL_DATA, needs_real_data
from vlmo_jax.data import RENDERED, OcrIndex
from vlmo_jax.pipeline.datasets import Dataset

STOP = [0.1, 0.2, 0.6, 0.7]  # 20, 20, 120, 70 in a picture of 200 x 100
VERTICES = [{"x": 20, "y": 20}, {"x": 120, "y": 20}, {"x": 120, "y": 70}, {"x": 20, "y": 70}]
VISION = [{"description": text, "boundingPoly": {"vertices": VERTICES}} for text in ("all", "a, b")]
COCO_WORD = {"image_id": 7, "utf8_string": "a, b", "bbox": [40, 40, 200, 100]}
ROSETTA = {"top_left_x": 0.1, "top_left_y": 0.2, "width": 0.5, "height": 0.5}
STEM = "COCO_train2014_000000000007"
FILES = {
    f"res_{STEM}.txt": "20,20,120,21,120,70,19,70,a, b\n",
    f"gt_{STEM}.TXT": "\ufeff1,1,2,1,2,2,1,2,###\r\n\r\n120,70,20,70,20,20,120,20,a, b\r\n",
    f"{STEM}.txt": '20, 20, 120, 70, "a, b"\n',
    f"{STEM}.jpg.json": {"responses": [{"textAnnotations": VISION}]},
    f"{STEM}.json": {"textAnnotations": VISION},
    "cocotext.v2.json": {
        "imgs": {"7": {"width": 400, "height": 200}},
        "anns": {n: COCO_WORD | {"legibility": n} for n in ("legible", "illegible")},
    },
    "rosetta.json": {
        "data": [{"image_id": STEM, "ocr_info": [{"word": "a, b", "bounding_box": ROSETTA}]}]
    },
}


@pytest.fixture
def prepare(tmp_path, vlmo):
    for stem in (STEM, "blank"):
        Image.new("RGB", (200, 100)).save(tmp_path / f"{stem}.jpg")
    (tmp_path / "ocr").mkdir()

    def run(*flags, cell=None, format="table", source="table.jsonl"):
        rows = [{"file": f"{STEM}.jpg", "scene_text": cell}, {"file": "blank.jpg"}]
        lines = [json.dumps(row | {"caption": "c"}) for row in rows]
        (tmp_path / "table.jsonl").write_text("\n".join(lines))
        arguments = [format, tmp_path / source, "--name=d", f"--data_dir={tmp_path}", *flags]
        code, printed = vlmo("prepare", *arguments)
        return printed if code else list(Dataset("d", str(tmp_path))["train"])

    return run


def write(path, content):
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_word_even_if_pictures_shrink(prepare, tmp_path, name):
    write(tmp_path / "ocr" / name, FILES[name])
    sign, blank = prepare(f"--ocr_from={tmp_path}/ocr", "--max_side=50")
    ((text, box),) = sign.scene_text
    assert (text, blank.scene_text) == ("a, b", ())
    np.testing.assert_allclose(box, STOP, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("res_other.txt", "1,1,2,1,2,2,1,2,a", "names none of the pictures"),
        ("blank.txt", "\njust words", "blank.txt, row 2 is not"),
        ("blank.json", {"words": []}, "is not an OCR file of a known format"),
        ("blank.json", {"responses": [{"error": "quota"}]}, "the service's error quota"),
        ("blank.txt", "0,0,900,0,900,9,0,9,a", "lies far outside"),
        ("words.xml", "<tagset>", "is not an OCR file of a known format"),
    ],
)
def test_unusable_ocr_gets_a_message(prepare, tmp_path, name, content, message):
    write(tmp_path / "ocr" / name, content)
    assert message in prepare(f"--ocr_from={tmp_path}/ocr")
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ([{"text": "STOP", "bbox": [20, 20, 120, 70]}], [("STOP", STOP)]),
        (json.dumps([{"text": "STOP", "box": STOP}]), [("STOP", STOP)]),
        ("[sic] 007", [("[sic]", [0, 0, 1, 1]), ("007", [0, 0, 1, 1])]),
        (json.dumps([["STOP", STOP], None]), [("STOP", STOP)]),
        ("[]", []),
        (float("nan"), []),
    ],
)
def test_a_column_of_a_table(prepare, cell, words):
    stored = prepare(cell=cell)[0].scene_text
    assert [(text, [round(edge, 4) for edge in box]) for text, box in stored] == words


def test_pixels_are_not_taken_for_shares(prepare):
    assert "row 1: scene text must" in prepare(cell=[{"text": "a", "box": [20, 20, 120, 70]}])


def test_pictures_of_one_name_are_told_apart_by_folder_or_refused(prepare, tmp_path):
    for folder in ("cats", "dogs"):
        for root in (tmp_path / "photos", tmp_path / "ocr"):
            (root / folder).mkdir(parents=True)
        Image.new("RGB", (9, 9)).save(tmp_path / "photos" / folder / "1.png")
    write(tmp_path / "ocr/cats/gt_1.txt", "0,0,5,0,5,5,0,5,purr")
    flag, photos = f"--ocr_from={tmp_path}/ocr", {"format": "images", "source": "photos"}
    assert "could be the OCR of" in prepare(flag, **photos)
    write(tmp_path / "ocr/dogs/gt_1.txt", "0,0,5,0,5,5,0,5,woof")
    assert [record.scene_text[0].text for record in prepare(flag, **photos)] == ["purr", "woof"]


def test_a_pair_list_of_unknown_split_never_joins_train(prepare, tmp_path):
    for name in ("train.txt", "CTC_test_ocr (1).txt"):
        write(tmp_path / name, "1\t1\ta caption\tblank.jpg")
    assert "Which split is CTC_test_ocr (1).txt" in prepare(format="pair_list", source="")


def test_textcaps_captions(prepare, tmp_path):
    rows = [{"image_id": "blank", "caption_str": text} for text in ("one", "two")]
    write(tmp_path / "TextCaps_0.1_train.json", {"data": rows})
    (record,) = prepare(format="textcaps", source="")
    assert (record.id, record.captions) == ("blank", ("one", "two"))


@needs_real_data
def test_real_icdar_and_coco_text_files():
    formats = REAL_DATA / "formats"
    icdar = OcrIndex(formats / "icdar2003" / "words.xml").find(Path("IMG_1261.JPG"))
    assert icdar.words[0] == ("self", (174, 392, 448, 587), (1600, 1200))
    coco = OcrIndex(formats / "coco_text").find(Path("000000100667.jpg"))
    assert coco.words == [("RD", (248.8, 387.2, 297.6, 421.6), None)]
    index = OcrIndex(formats / "icdar2015")
    for file in (formats / "icdar2015").iterdir():
        legible = [line for line in file.read_text("utf-8-sig").splitlines() if "###" not in line]
        texts = [word.text for word in index.find(Path(file.stem.removeprefix("gt_"))).words]
        assert texts == [line.split(",", 8)[8] for line in legible]


def test_signs_are_quoted_ignored_or_absent_and_ocr_makes_mistakes():
    examples = list(RENDERED["scenes_signs"](0))
    assert not any(each.scene_text for each in examples if each.split == "test_plain")
    quoted = [each for each in examples if each.split == "test_quoted"]
    exact = [
        each.captions[0].endswith("says " + " ".join(w.text.lower() for w in each.scene_text))
        for each in quoted
    ]
    assert 0.6 < np.mean(exact) < 0.8
    train = [each for each in examples if each.split == "train"]
    assert 0.6 < np.mean([bool(each.scene_text) for each in train]) < 0.7
    assert 0.46 < np.mean(["says" in each.captions[0] for each in train]) < 0.54
