import pytest

from tests.helpers import noise_picture, write_video
from vlmo_jax.data.writing import beam
from vlmo_jax.pipeline.datasets import Dataset

pytest.importorskip("apache_beam", reason="`make test-beam` runs it")
# Named, since the default local runner downloads a program.
RUNNER = "--beam=--runner=FnApiRunner --direct_num_workers=2 --direct_running_mode=multi_processing"


def test_beam_writes_what_threads_write(tmp_path, vlmo, monkeypatch):
    monkeypatch.setattr(beam, "SMALLEST_PART", 4)
    files = [f"{n}.{'png' if n % 3 else 'mp4'}" for n in range(20)]
    for n, file in enumerate(files):
        noise_picture(n).save(tmp_path / file) if n % 3 else write_video(tmp_path / file)
    (tmp_path / files[7]).write_bytes(b"broken")
    (tmp_path / "t.csv").write_text("file,caption\n" + "".join(f"{f},of {f}\n" for f in files))
    command = "prepare", "table", tmp_path / "t.csv", f"--data_dir={tmp_path}/data"
    assert vlmo(*command, "--holdout=val:0.3", "--name=threads")[0] == 0
    assert vlmo(*command, "--holdout=val:0.3", "--name=beam", RUNNER)[0] == 0

    ours, theirs = (Dataset(name, f"{tmp_path}/data") for name in ("threads", "beam"))
    assert ours.manifest | {"id": ""} == theirs.manifest | {"id": ""}  # each cut has its own
    assert len(list(theirs.folder.glob("*train.array_record*"))) == 5
    for split in ("train", "val"):
        assert list(ours[split]) == list(theirs[split])
    assert "7.png" in (theirs.folder / "skipped.jsonl").read_text()

    code, message = vlmo(*command, "--split=test", "--name=refused", RUNNER)
    assert code == 1 and "7.png" in message and "--skip_broken" in message
    assert {path.name for path in (tmp_path / "data").iterdir()} == {"threads", "beam"}
