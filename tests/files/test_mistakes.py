"""Easy mistakes are reported, and the work goes on."""

import json

import numpy as np
import pytest

from tests.helpers import noise_picture, toy_config, write_video
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.run import Run


@pytest.fixture
def prepare(vlmo, tmp_path):
    """Gives what was printed. copy.png has the bytes of 0.png."""
    for name, seed in {"0": 0, "1": 1, "2": 2, "3": 3, "copy": 0}.items():
        noise_picture(seed).save(tmp_path / f"{name}.png")

    def run(*rows, flags=()):
        (table := tmp_path / "t.csv").write_text("\n".join(["file,caption,split,start,end", *rows]))
        code, printed = vlmo("prepare", "table", table, "--name=a", "--data_dir", tmp_path, *flags)
        assert code == 0, printed
        return printed

    return run


@pytest.mark.parametrize("file", ["0.png", "copy.png"])
def test_a_picture_in_train_and_test(file, prepare):
    printed = prepare("0.png,a,train", "2.png,a,train", "1.png,b,test", f"{file},c,test")
    assert "1 records, 1 frames, 1 captions, 1 left out for being in another split" in printed


def test_two_clips_of_one_video_in_train_and_test(prepare, tmp_path):
    write_video(tmp_path / "v.mp4")
    assert "'v.mp4#t=2' in test" in prepare("v.mp4,a,train,0,2", "v.mp4,b,test,2E+00")


def test_a_clean_table_gets_no_warning(prepare):
    assert "warning" not in prepare("0.png,a,train", "copy.png,b,train", "1.png,c,test")


def test_empty_captions(prepare, tmp_path):
    printed = prepare("0.png,a", "1.png, ", "2.png,b", "2.png,")
    assert "Empty texts: 2, the first among those of the file at t.csv, row 3" in printed
    assert [r.captions for r in Dataset("a", str(tmp_path))["train"]] == [("a",), (), ("b",)]


def test_a_dataset_smaller_than_a_batch_with_long_captions(prepare, tmp_path, capsys):
    prepare("0.png,a", "1.png,b", "2.png," + "c " * 14, "3.png," + "d " * 15)  # 14 words fit
    config = toy_config(str(tmp_path))
    config.dataset = "a"
    batches = Run(config, tmp_path / "run").batches(state=None)
    _, copies = np.unique(next(batches)["picture_id"], return_counts=True)
    batches.close()
    assert copies.tolist() == [2] * 4
    printed = capsys.readouterr()
    assert "A batch of 8 repeats some of the 4 samples" in printed.out
    assert "25.0% of the captions in a/train are cut at the model's 16 tokens" in printed.err


def test_scores_say_what_they_lack(prepare, trained, vlmo, tmp_path):
    rows = "0.png,a red circle", "1.png," + "a " * 15, "2.png,", "absent.png,a"
    prepare(*rows, flags=["--split=test", "--skip_broken"])
    outputs = f"--output={tmp_path}/s.json", f"--picture={tmp_path}/p.png"
    code, printed = vlmo(
        "eval", "--checkpoint", trained, "--dataset=a", "--data_dir", tmp_path, *outputs
    )
    assert code == 0, printed
    for words in ("50% of texts cut at 16", "without 1 broken", "1 without a caption", "only 3"):
        assert words in printed
    scores = json.loads((tmp_path / "s.json").read_text())
    expected = {"texts_cut": 50, "skipped": 1, "texts": 2, "t2v_r5": 100, "v2t_r5": 100}
    assert scores.items() >= expected.items()
