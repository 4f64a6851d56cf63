"""gs:// paths on a stand-in. TensorStore and ArrayRecord have their own clients: not tested."""

import errno
import fcntl
import json
from unittest.mock import Mock

import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from tests.helpers import encoded, noise_picture
from vlmo_jax.checkpoints import runs
from vlmo_jax.data import Example, build
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.storage import paths, workdir_lock
from vlmo_jax.storage.paths import as_path, is_remote
from vlmo_jax.training.log_files import LogFiles, read_history, upload_spare_logs
from vlmo_jax.training.workdir import check_free


class Bucket(MemoryFileSystem):
    protocol = ("gs", "gcs")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def _open(self, path, mode="rb", **options):
        assert "a" not in mode, "a bucket cannot be appended to"
        return super()._open(path, mode, **options)


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(Bucket, "store", {})
    monkeypatch.setattr(Bucket, "pseudo_dirs", [""])
    files, disk = Bucket(), LocalFileSystem()
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda p: files if is_remote(p) else disk)
    monkeypatch.setenv("EPATH_USE_TF", "0")
    return files


def test_logs_resume_in_a_bucket(bucket):
    workdir = as_path("gs://ours/run")
    for start, steps in [(0, (1, 2, 3)), (2, (3, 4))]:
        files = LogFiles(workdir, start)
        for step in steps:
            files.write(step, {"loss": start})
        files.close()
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    assert [(line["step"], line["loss"]) for line in lines] == [(1, 0), (2, 0), (3, 2), (4, 2)]
    assert bucket.ls("ours/run/tensorboard")


@pytest.mark.parametrize("remote", [False, True])
def test_a_live_workdir_is_refused_and_a_dead_one_taken(remote, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(workdir_lock, "RENEW_SECONDS", 0.2)
    workdir = as_path("gs://ours/run") if remote else tmp_path
    (workdir / workdir_lock.LOCK).write_text("left by a killed trainer")
    second = workdir_lock.lock_workdir(workdir)
    with (
        workdir_lock.lock_workdir(workdir),
        pytest.raises(UserError, match="Another trainer"),
        second,
    ):
        pass


def test_a_dataset_prepared_in_a_bucket_is_whole(bucket, tmp_path, monkeypatch):
    pictures = [encoded(noise_picture(n)) for n in range(5)]
    examples = [Example(str(n), "train", [lambda p=p: p], ["a"]) for n, p in enumerate(pictures)]
    build(examples.copy, "mine", "gs://ours/data")
    assert all("/mine/1.0.0/" in name for name in bucket.find("ours"))
    with pytest.raises(UserError, match="cannot swap"):
        build(examples.copy, "mine", "gs://ours/data", overwrite=True)

    (folder := tmp_path / "mine/1.0.0").mkdir(parents=True)
    for name in bucket.find("ours"):
        (folder / name.rpartition("/")[2]).write_bytes(bucket.cat(name))
    assert [record.frames[0] for record in Dataset("mine", str(tmp_path))["train"]] == pictures


def test_logs_that_a_last_upload_lost_are_kept_and_sent_later(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    workdir = as_path("gs://ours/run")

    def log_while_the_bucket_is_away(start, step):
        files = LogFiles(workdir, start)
        files.write(step, {"loss": 1})
        with monkeypatch.context() as patch:
            patch.setattr(paths, "copy", Mock(side_effect=ConnectionError("no answer")))
            files.close()
            with pytest.raises(UserError, match=f"no answer\nThey are kept in {tmp_path}"):
                upload_spare_logs(workdir)

    log_while_the_bucket_is_away(start=0, step=1)
    log_while_the_bucket_is_away(start=1, step=2)
    assert [line["step"] for line in read_history(workdir, 9)] == [1]
    upload_spare_logs(workdir)
    assert [line["step"] for line in read_history(workdir, 9)] == [1, 2]

    log_while_the_bucket_is_away(start=2, step=3)
    (workdir / "metrics.jsonl").write_text('{"step": 8}\n')  # from another machine
    upload_spare_logs(workdir)
    assert read_history(workdir, 9) == [{"step": 8}]
    assert not list(tmp_path.rglob("metrics.jsonl"))


def test_a_failed_upload_stops_nothing_where_no_spare_can_be_kept(
    bucket, tmp_path, monkeypatch, capsys
):
    (home := tmp_path / "not a folder").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    files = LogFiles(workdir := as_path("gs://ours/run"), start=0)
    files.write(1, {"loss": 1})
    with monkeypatch.context() as patch:
        patch.setattr(paths, "copy", Mock(side_effect=ConnectionError("no answer")))
        files.upload()  # as before each checkpoint
    assert "did not reach gs://ours/run" in capsys.readouterr().err
    files.close()
    assert read_history(workdir, 9) == [{"step": 1, "loss": 1}]


def test_only_unfinished_saves_are_removed_from_a_bucket(bucket):
    series = as_path("gs://ours/run/checkpoints")
    kept = ["3/params/d", "3/commit_success.txt", "damaged_4/params/d", "2024/a.jpg", "mine/a", "7"]
    for name in (*kept, "5/params/d", "5/_CHECKPOINT_METADATA"):
        (series / name).write_text("{}")
    runs.Series(series.parent, "checkpoints", keep=3).close()
    left = {name.partition("checkpoints/")[2] for name in bucket.find("ours")}
    assert left == set(kept)


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_requeued_job_resumes_and_a_second_is_refused(error, tmp_path, monkeypatch):
    monkeypatch.setattr(workdir_lock, "RENEW_SECONDS", 0.2)
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(error, "no locks here")))
    (tmp_path / workdir_lock.LOCK).write_text("4242\nanother-node\n")
    with workdir_lock.lock_workdir(tmp_path):
        check_free(tmp_path)  # as after a kill before the run has written anything else
        with pytest.raises(UserError, match="Another trainer"), workdir_lock.lock_workdir(tmp_path):
            pass
