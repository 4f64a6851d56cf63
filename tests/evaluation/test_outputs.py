"""A flag that names an output replaces what we wrote, and nothing else."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.helpers import noise_picture
from vlmo_jax.commands import outputs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.sheet import draw_sheet

EVAL = "eval", "--checkpoint=absent", "--dataset=absent"  # so a refusal has to come first


def check(name, kind):
    flags = Flags("")
    flags.text("out", str(name), "")
    return outputs.check_outputs(flags.values, out=kind)["out"]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"model_type": "siglip"}, indent=2) + "\n",
        json.dumps({"questions": [{"question_id": 1}]}, indent=2) + "\n",
        json.dumps({"questions": 3, "note": "my best run"}, indent=2) + "\n",
        json.dumps([{"image_id": 1, "caption": "by another tool"}]),
        "file,caption\n",
        "[" * 100_000,
    ],
    ids=range(6),
)
@pytest.mark.parametrize("flag", ["output", "predictions"])
def test_a_file_of_others_is_refused(flag, content, vlmo, tmp_path):
    (file := tmp_path / "theirs.json").write_text(content)
    (link := tmp_path / "link.json").symlink_to(file)
    for name in (file, link):
        code, text = vlmo(*EVAL, "--task=vqa", f"--{flag}={name}")
        assert code == 1 and f"--{flag} would overwrite" in text
    assert file.read_text() == content


@pytest.mark.parametrize("suffix", outputs.PICTURE.suffixes)
def test_only_our_own_picture_is_replaced(suffix, vlmo, tmp_path):
    noise_picture().save(photo := tmp_path / "photo.jpg")
    Figure(figsize=(10, 10)).savefig(plot := tmp_path / f"plot{suffix}", dpi=100)
    for command in (EVAL, ("attend", photo, "--checkpoint=absent", "--words=a")):
        for theirs in (photo, plot):
            assert "--picture would overwrite" in vlmo(*command, f"--picture={theirs}")[1]
    draw_sheet([("", [np.zeros((2, 2, 3))])], [""], ours := tmp_path / f"ours{suffix.upper()}")
    assert check(ours, outputs.PICTURE) == ours


def test_unsigned_top_hits_are_ours(tmp_path):
    Figure(figsize=(10, 10), facecolor="#12a150").savefig(file := tmp_path / "hits.png", dpi=100)
    assert check(file, outputs.PICTURE) == file


def test_places_that_cannot_be_written(vlmo, tmp_path, monkeypatch):
    (file := tmp_path / "empty").touch()
    assert "is a folder" in vlmo(*EVAL, f"--output={tmp_path}")[1]
    assert "is a folder" in vlmo(*EVAL, f"--output={tmp_path}/new/")[1]
    assert "cannot write" in vlmo(*EVAL, f"--output={file}/scores.json")[1]
    assert "both name" in vlmo(*EVAL, "--task=vqa", f"--output={file}", f"--predictions={file}")[1]
    monkeypatch.setattr(os, "access", lambda *_: False)  # root could write it whatever its mode
    with pytest.raises(UserError, match="read-only"):
        check(file, outputs.SCORES)


def test_a_link_and_a_pipe_are_written_through(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    outputs.write_text(check(link, outputs.SCORES), "text")
    assert link.is_symlink() and link.read_text() == "text"
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        outputs.write_text(check(pipe, outputs.SCORES), "text")
        assert reader.read() == "text" and pipe.is_fifo()


def test_a_log_behind_a_descriptor_is_added_to(tmp_path):
    with (log := tmp_path / "job.log").open("a") as stream:
        output = check(f"/dev/fd/{stream.fileno()}", outputs.SCORES)
        print("a heading", file=stream, flush=True)
        outputs.write_text(output, "scores")
    assert log.read_text() == "a heading\nscores"


def test_a_failed_drawing_leaves_the_earlier_one(tmp_path, monkeypatch):
    def fail(figure, file, **_):
        Path(file).write_bytes(b"a part")
        raise OSError("No space left")

    (file := tmp_path / "hits.png").write_bytes(b"earlier")
    monkeypatch.setattr(Figure, "savefig", fail)
    with pytest.raises(OSError, match="No space"):
        draw_sheet([("", [None])], [""], file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"earlier"


def test_a_private_picture_stays_private_when_it_is_drawn_again(tmp_path):
    (picture := tmp_path / "ours.png").touch(0o600)
    draw_sheet([("", [np.zeros((2, 2, 3))])], [""], picture)
    assert picture.stat().st_size and picture.stat().st_mode & 0o777 == 0o600
