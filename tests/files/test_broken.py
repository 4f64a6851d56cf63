"""Files that are broken, past a limit, or damaged after we wrote them."""

import json
import shutil
import struct
import zlib

import numpy as np
import pytest
import safetensors.numpy

import vlmo_jax
from tests.helpers import encoded, noise_picture, write_video
from tests.search.conftest import export_random_model
from vlmo_jax.data import text_files
from vlmo_jax.pipeline.datasets import Dataset, dataset_folder
from vlmo_jax.pipeline.tokenizer import MAX_CHARACTERS, learn_tokenizer

PHOTO = noise_picture(size=(64, 64))


def claiming(side):
    """A PNG whose header has this size, so only a reader that looks first names the limit."""
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (png := encoded(PHOTO))[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]


BROKEN = {
    "empty.jpg": (b"", "no known picture format"),
    "page.jpg": (b"<!DOCTYPE html><title>404</title>", "no known picture format"),
    "cut.jpg": (encoded(PHOTO, "JPEG")[:-300], "truncated"),
    "cut.png": (encoded(PHOTO)[:-300], "truncated"),
    "cut.webp": (encoded(PHOTO, "WEBP")[:-300], "Cannot read the picture"),
    "cut.heic": (encoded(PHOTO, "HEIF")[:-300], "Cannot read the picture"),
    "cut.avif": (encoded(PHOTO, "AVIF")[:-300], "Cannot read the picture"),
    "program.jpg": (encoded(PHOTO, "EPS"), "PostScript"),
    "large.png": (claiming(11_000), "over 120,000,000 pixels"),
    "huge.png": (claiming(100_000), "over 120,000,000 pixels"),
    "empty.mp4": (b"", "Cannot read the video"),
    "page.mp4": (b"<!DOCTYPE html><title>404</title>", "no known video format"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", [*BROKEN, "frameless.avi", "wordy.png"])
def test_train_lists_a_broken_file_and_test_refuses_it(name, vlmo, tmp_path):
    PHOTO.save(tmp_path / "good.png")
    caption, (content, cause) = "a dog", BROKEN.get(name, (encoded(PHOTO), ""))
    if name == "frameless.avi":
        whole = write_video(tmp_path / name).read_bytes()
        content, cause = whole[: whole.index(b"movi") + 4], "no frames"
    if name == "wordy.png":
        caption, cause = "a" * (MAX_CHARACTERS + 1), "over the limit of 100,000"
    (tmp_path / name).write_bytes(content)
    (tmp_path / "t.csv").write_text(f"file,caption\ngood.png,a cat\n{name},{caption}\n")
    command = "prepare", "table", tmp_path / "t.csv", f"--data_dir={tmp_path}"

    code, printed = vlmo(*command, "--name=a")
    assert code == 0 and "1 skipped" in printed
    dataset = Dataset("a", str(tmp_path))
    assert [record.id for record in dataset["train"]] == ["good.png"]
    listed = json.loads((dataset.folder / "skipped.jsonl").read_text())
    assert listed["id"] == name and "t.csv, row 3" in listed["problem"]
    assert cause in listed["problem"]

    code, printed = vlmo(*command, "--name=b", "--split=test")
    assert code == 1 and listed["problem"] in printed and "--skip_broken" in printed


@pytest.mark.parametrize(("format", "name"), [("table", "t.csv"), ("text", "t.txt")])
def test_an_endless_line_is_refused(format, name, vlmo, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE", 100)
    (tmp_path / name).write_text("file,caption\n" + "a" * 101)
    _, printed = vlmo("prepare", format, tmp_path / name, "--name=a", f"--data_dir={tmp_path}")
    assert f"{name}, row 2 is over 100 characters" in printed


def test_the_tokenizer_reads_no_further_than_the_limit():
    tokenizer = learn_tokenizer(["a dog"], 30, 7)
    tokens = tokenizer("a" + " " * MAX_CHARACTERS + "dog").tokens
    np.testing.assert_array_equal(tokens, tokenizer("a").tokens)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("damage", [halve, lambda path: path.unlink()])
@pytest.mark.parametrize("pattern", ["test.counts.npz", "dataset_info.json", "*-test.array_rec*"])
def test_a_damaged_dataset_is_named(pattern, damage, data_dir, tmp_path):
    copy = shutil.copytree(dataset_folder("toy", data_dir), dataset_folder("toy", str(tmp_path)))
    damage(next(copy.glob(pattern)))
    with pytest.raises(vlmo_jax.UserError, match=r"(?s)toy.*prepare it again"):
        list(Dataset("toy", str(tmp_path))["test"])


@pytest.mark.parametrize(
    ("manifest", "words"), [('{"format_version": 99}', "newer vlmo-jax"), ("{", "damaged")]
)
def test_a_newer_or_damaged_manifest_is_refused(manifest, words, tmp_path):
    (folder := dataset_folder("a", str(tmp_path))).mkdir(parents=True)
    (folder / "vlmo.json").write_text(manifest)
    with pytest.raises(vlmo_jax.UserError, match=words):
        Dataset("a", str(tmp_path))


# TensorStore's other reads end after Orbax has given up.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "*/6/params/**/d/*"])
def test_a_damaged_workdir_is_named(pattern, trained, tmp_path):
    workdir = shutil.copytree(trained, tmp_path / "run")
    for path in workdir.glob(pattern):
        halve(path)
    with pytest.raises(vlmo_jax.UserError, match=r"(?s)run.*damaged"):
        vlmo_jax.load(workdir)


def test_a_damaged_export_is_named(tmp_path):
    file = export_random_model(tmp_path / "export") / "model.safetensors"
    weights, content = safetensors.numpy.load_file(file), file.read_bytes()
    file.write_bytes(content[:-999] + bytes(999))
    with pytest.raises(vlmo_jax.UserError, match="checksum is wrong"):
        vlmo_jax.load(file.parent)
    safetensors.numpy.save_file(weights | {"itc_log_scale": np.array(np.nan, "f4")}, file)
    with pytest.raises(vlmo_jax.UserError, match="itc_log_scale holds numbers that are not"):
        vlmo_jax.load(file.parent)


def test_a_caption_that_is_no_text_is_named(vlmo, tmp_path):
    picture = {"filename": "a.png", "split": "train", "sentences": [{"raw": None}]}
    (file := tmp_path / "dataset.json").write_text(json.dumps({"images": [picture]}))
    _, printed = vlmo("prepare", "karpathy", file, "--name=a", f"--data_dir={tmp_path}")
    assert "a.png has None in place of a text" in printed
