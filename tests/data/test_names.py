"""Names of files and folders, as other machines and careless downloads leave them."""

import os
import unicodedata
from itertools import product

import pytest

from vlmo_jax.data import READERS, Source
from vlmo_jax.search.indexing.folder import scan
from vlmo_jax.storage.folders import JUNK_FOLDERS, walk


def table(path, *files):
    path.write_text("\n".join(["file,caption", *(f"{file},a" for file in files)]))
    return path


@pytest.mark.parametrize(("folder", "file", "typed"), list(product(["NFC", "NFD"], repeat=3)))
def test_an_accent_is_found_however_it_is_composed(folder, file, typed, prepare, put, tmp_path):
    spelt = unicodedata.normalize
    put(name := f"{spelt(folder, 'été')}/{spelt(file, 'café')}.png")
    (record,) = prepare("table", table(tmp_path / "t.csv", spelt(typed, "été/café")))["train"]
    assert record.frames == ((tmp_path / name).read_bytes(),)
    (tmp_path / name).with_name(spelt(typed, "café.txt")).write_text("b")
    assert next(iter(READERS["sidecar"](Source(tmp_path)))).captions == ["b"]


@pytest.mark.parametrize("start", ["C:\\Users\\sam\\", "/Users/sam/", "\\\\nas\\share\\"])
def test_the_full_paths_of_another_machine(start, prepare, put, tmp_path):
    put("img/0.png", "img/1.png", "0.png", "2.png")
    names = [f"{start}img/{number}.png" for number in range(3)]
    records = prepare("table", table(tmp_path / "t.csv", *names[:2]))["train"]
    assert [r.frames[0] for r in records] == [
        (tmp_path / f"img/{n}.png").read_bytes() for n in "01"
    ]
    message = prepare("table", table(tmp_path / "t.csv", *names), "--overwrite")
    assert "Missing files: 1" in message  # and 2.png is not taken for img/2.png
    assert ("path on another machine" in message) == start.startswith("C:")


def test_a_missing_file_of_this_machine_is_not_taken_for_a_namesake(prepare, put, tmp_path):
    put("0.png")
    names = tmp_path / "0.png", tmp_path / "gone/0.png"
    assert "Missing files: 1" in prepare("table", table(tmp_path / "t.csv", *names))


def test_names_that_are_not_utf_8_stay_distinct(prepare, put, tmp_path):
    put("set/0.png", "set/1.png")
    for number, name in enumerate([b"caf\xe8.png", b"caf\xe9.png"]):
        (tmp_path / f"set/{number}.png").rename(tmp_path / "set" / os.fsdecode(name))
    records = prepare("images", tmp_path / "set")["train"]
    assert [record.id for record in records] == [r"caf\xe8.png", r"caf\xe9.png"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["val/images/0"], {}),
        (["val/batch_1/0"], {}),
        (["val/cat/0", "val/unlabelled/0"], {"val": ["cat"]}),
        (["val/images/dog/0"], {"val": ["dog"]}),
        (["test/ant/0", "test/bee/0"], {"test": ["ant", "bee"]}),
    ],
)
def test_an_unsorted_split_invents_no_class(files, expected, prepare, put, tmp_path):
    put(*(f"set/{name}.png" for name in ["train/cat/images/0", "train/dog/0", *files]))
    splits = prepare("classes", tmp_path / "set")
    found = {name: [record.captions[0] for record in records] for name, records in splits.items()}
    assert found == {"train": ["cat", "dog"], **expected}


@pytest.mark.parametrize("train", ["seg_train/seg_train", "train/images"])
def test_a_folder_that_wraps_a_splits_classes_is_no_class(train, prepare, put, tmp_path):
    files = f"{train}/cat", f"{train}/dog", "test/test/dog", "val/batch_1", "seg_pred/seg_pred"
    put(*(f"set/{folder}/0.png" for folder in files))
    splits = prepare("classes", tmp_path / "set")
    found = {name: [record.captions[0] for record in records] for name, records in splits.items()}
    assert found == {"train": ["cat", "dog"], "test": ["dog"]}


def test_every_command_leaves_out_the_same_junk(put, tmp_path):
    put("b/0.png", "a.png", ".hidden/0.png", *(f"b/{name.upper()}/0.png" for name in JUNK_FOLDERS))
    (tmp_path / "b/back").symlink_to(tmp_path)
    assert [path.relative_to(tmp_path).as_posix() for path in walk(tmp_path)] == [
        "a.png",
        "b/0.png",
    ]
    assert list(scan(tmp_path).stamps) == ["a.png", "b/0.png"]
