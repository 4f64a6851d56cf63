"""gs:// paths on a stand-in. TensorStore and ArrayRecord have their own clients: not tested."""

import json

import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from tests.helpers import encoded, noise_picture
from vlmo_jax.data import Example, build
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.storage import workdir_lock
from vlmo_jax.storage.paths import as_path, is_remote
from vlmo_jax.training.log_files import LogFiles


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
