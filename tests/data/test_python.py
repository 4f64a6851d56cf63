import io
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image

from tests.helpers import encoded, noise_folder, noise_picture
from vlmo_jax import UserError
from vlmo_jax.data import prepare
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset

COUNT = 12
CAPTIONS = [f"picture {n}" for n in range(COUNT)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", "datasets")
    monkeypatch.chdir(tmp_path)
    noise_folder(tmp_path / "in", COUNT)


def rows(picture=noise_picture):
    return [{"image": picture(n), "caption": CAPTIONS[n]} for n in range(COUNT)]


def pixels(record):
    return np.asarray(Image.open(io.BytesIO(record.frames[0])))


def check_whole(data):
    assert [record.captions for record in data["train"]] == [(each,) for each in CAPTIONS]
    for number, record in enumerate(data["train"]):
        np.testing.assert_array_equal(pixels(record), noise_picture(number))


PICTURES = {
    "pillow": noise_picture,
    "array": lambda n: np.asarray(noise_picture(n)),
    "bytes": lambda n: encoded(noise_picture(n)),
    "name": lambda n: f"in/{n}.png",
    "path": lambda n: Path(f"in/{n}.png").absolute(),
    "opened": lambda n: Image.open(f"in/{n}.png"),
    "stream": lambda n: io.BytesIO(encoded(noise_picture(n))),
    "hugging face": lambda n: {"bytes": None, "path": f"in/{n}.png"},
}


@pytest.mark.parametrize("kind", PICTURES)
def test_every_kind_of_picture_keeps_its_pixels(kind):
    check_whole(prepare(rows(PICTURES[kind]), "shop"))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "I;16"])
def test_a_picture_of_any_mode_is_stored_as_a_model_would_see_it(mode):
    image = noise_picture().convert("L" if mode == "I;16" else mode).convert(mode)
    (record,) = prepare([{"image": image, "caption": "a"}], "a")["train"]
    np.testing.assert_array_equal(pixels(record), open_picture(image))


def test_every_kind_of_table():
    check_whole(prepare(iter(rows()), "generator"))
    check_whole(prepare(pa.Table.from_pylist(rows(PICTURES["bytes"])), "arrow"))
    columns = {"Image": list(map(noise_picture, range(COUNT))), "text": np.array(CAPTIONS)}
    check_whole(prepare(columns, "columns"))
    data = prepare({"train": rows()[:9], "validation": rows()[9:]}, "splits")
    assert {split: len(data[split]) for split in data} == {"train": 9, "val": 3}


def test_a_data_frame_with_empty_cells():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(rows()[:3], index=[7, 7, 1])
    frame["year"] = [1965, None, 2001]
    frame["tags"] = [np.array(["a", "b"]), ("c",), None]
    frame["shop"] = pandas.array(["x", pandas.NA, "y"], "string")
    data = prepare(frame, "books", caption="{caption} {year} {tags}", columns=["shop"])
    assert [(r.captions[0], r.columns["shop"][0]) for r in data["train"]] == [
        ("picture 0 1965 a, b", "x"),
        ("picture 1 c", ""),
        ("picture 2 2001", "y"),
    ]


def test_hugging_face_datasets_keep_their_bytes_and_name_their_classes():
    datasets = pytest.importorskip("datasets")
    jpegs = [encoded(noise_picture(n), "JPEG") for n in range(4)]
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "sea_dog"])}
    whole = datasets.Dataset.from_dict(
        {"image": jpegs, "label": [0, 1, 1, 0]}, datasets.Features(features)
    )
    parts = datasets.DatasetDict(train=whole.select([3, 1]), test=whole.take(1))
    data = prepare(parts, "pets", caption="a {label}")
    assert [(r.frames[0], *r.captions) for r in data["train"]] == [
        (jpegs[3], "a cat"),
        (jpegs[1], "a sea dog"),
    ]
    assert len(data["test"]) == 1
    streamed = prepare(whole.to_iterable_dataset(), "streamed", caption="label")["train"]
    assert [r.frames[0] for r in streamed] == jpegs and streamed[1].captions == ("sea dog",)
    changed = whole.with_transform(lambda batch: batch | {"text": ["new"] * len(batch["label"])})
    assert prepare(changed, "changed")["train"][0].captions == ("new",)


def test_an_opened_photo_is_stored_as_its_file_unless_it_was_changed():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise_picture().save("phone.jpg", exif=exif)
    lazy, loaded, drawn_on = (Image.open("phone.jpg") for _ in range(3))
    loaded.load()
    drawn_on.putpixel((0, 0), (1, 2, 3))
    data = prepare([{"image": x, "caption": "a"} for x in (lazy, loaded, drawn_on)], "a")
    same, other = data["train"]
    assert same.frames == (Path("phone.jpg").read_bytes(),) and len(same.captions) == 2
    assert pixels(other).shape == (24, 16, 3) and tuple(pixels(other)[0, -1]) == (1, 2, 3)


def test_showing_a_picture_between_two_runs_changes_nothing():
    given = rows(PICTURES["opened"])
    first = prepare(given, "shop")
    given[0]["image"].load()
    assert prepare(given, "shop").manifest == first.manifest


def test_copies_of_a_picture_are_one_record_in_one_split():
    data = prepare(rows() + rows(), "shop", holdout={"val": 0.3, "test": 0.3})
    records = [record for split in ("train", "val", "test") for record in data[split]]
    assert sorted(r.captions for r in records) == sorted((each, each) for each in CAPTIONS)


@pytest.mark.parametrize("kind", ["pillow", "name"])
def test_a_cell_that_is_run_twice_changes_nothing(kind):
    first = prepare(rows(PICTURES[kind]), "shop", holdout="test:0.3")
    os.utime("in/0.png", (0, 0))
    again = prepare(rows(PICTURES[kind]), "shop", holdout="test:0.3")
    assert again.manifest == first.manifest and len(first["test"]) > 0


def test_other_data_never_passes_for_the_same_and_replaces_nothing_unasked():
    given = rows(PICTURES["name"])
    first = prepare(given, "shop")
    reworded = [given[0] | {"caption": "new"}, *given[1:]]
    for other, options in [
        (given[1:], {}),
        (reworded, {}),
        (given, {"holdout": "val:0.5"}),
        (given, {"max_side": 8}),
        (given, {"columns": "caption"}),
    ]:
        with pytest.raises(UserError, match="overwrite=True"):
            prepare(other, "shop", **options)
    noise_picture(99).save("in/3.png")
    with pytest.raises(UserError, match="overwrite=True"):
        prepare(given, "shop")
    check_whole(first)
    np.testing.assert_array_equal(
        pixels(prepare(given, "shop", overwrite=True)["train"][3]), noise_picture(99)
    )


def test_a_template_in_the_command(vlmo):
    Path("t.csv").write_text(
        "Books\nfile;TITLE;dc:Author\nin/0.png;Dune;Frank {Title}\nin/1.png;Beowulf;\nin/2.png;;\n"
    )
    code, output = vlmo("prepare", "table", "t.csv", "--name=a", "--caption={Title}, {dc:author}")
    assert not code and "lack their 'dc:author'" in output
    captions = [record.captions for record in Dataset("a")["train"]]
    assert captions == [("Dune, Frank {Title}",), ("Beowulf,",), ()]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (None, {}, "list of dicts"),
        ([], {}, "no examples"),
        ([("in/0.png", "a")], {}, "row 0 is a tuple"),
        ({"image": "in/0.png", "caption": "a"}, {}, "single row in a list"),
        ([{"photo": "in/0.png", "caption": "a"}], {}, "no column 'file'; it has 'photo'"),
        ([{"image": np.zeros((4, 4, 3)), "caption": "a"}], {}, "row 0: .* must be uint8"),
        ([{"image": None, "caption": "a"}], {}, "row 0 must name one file"),
        ([{"image": "in/0.png", "caption": noise_picture()}], {}, "caption is an object"),
        (rows(), {"caption": "{Title}"}, "no column 'Title'"),
        (rows(), {"holdout": 0.1}, "as in val:0.1"),
        (rows(), {"hold_out": "val:0.1"}, "Did you mean 'holdout'"),
        (rows(), {"format": "classes"}, "reads a path"),
        (rows(), {"name": ""}, "needs a name"),
    ],
)
def test_mistakes(given, options, message):
    with pytest.raises(UserError, match=message):
        prepare(given, **{"name": "a"} | options)
    assert not list(Path().glob("datasets/*"))


@pytest.mark.parametrize("kind", ["array", "file"])
def test_a_generator_may_refill_one_buffer_or_file(kind, tmp_path):
    def refilled():
        buffer = np.empty((16, 24, 3), np.uint8)
        for number in range(70):
            buffer[:] = noise_picture(number)
            Image.fromarray(buffer).save(file := tmp_path / "frame.png")
            yield {"image": buffer if kind == "array" else Image.open(file), "caption": str(number)}

    records = list(prepare(refilled(), "frames")["train"])
    assert len({record.id for record in records}) == 70
    for record in records:
        assert str(tmp_path) not in record.id
        expected = noise_picture(int(record.captions[0]))
        assert open_picture(record.frames[0]).tobytes() == expected.tobytes()


def test_questions_may_be_in_columns_of_other_names():
    asked = [{"image": noise_picture(0), "Asked": "what colour?", "Said": "red"}]
    data = prepare(asked, "a", format="questions", question_column="Asked", answer_column="Said")
    (question,) = data["train"][0].questions
    assert (question.text, question.answer) == ("what colour?", "red")


def test_the_keys_of_several_splits_win_over_a_column():
    labelled = [{"image": noise_picture(n), "caption": "a", "Split": "train"} for n in range(4)]
    data = prepare({"train": labelled[:3], "test": labelled[3:]}, "keyed")
    assert (len(data["train"]), len(data["test"])) == (3, 1)
