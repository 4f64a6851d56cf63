"""Replacing a dataset loses nothing: no file of the user, and no work of another command."""

import os
import pickle
import zlib

import grain
import pytest

from tests.data.test_builder import example, files
from tests.helpers import files_of_at_most
from vlmo_jax import UserError
from vlmo_jax.data import annotate, build, find_words
from vlmo_jax.data.writing import writer
from vlmo_jax.pipeline.batches import stream
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.training.data_warnings import _check_ocr


def reading_with(find):
    return find_words()._replace(start=lambda: find)


def ids(data_dir):
    return [record.id for record in Dataset("a", str(data_dir))["train"]]


@pytest.mark.parametrize("hard_links", [True, False])
def test_the_users_files_stay(hard_links, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    folder, _ = build(lambda: [example(0), example(1, "val")], "a", str(tmp_path))
    theirs = ["notes.txt", "raw/deep/a.jpg", "mine.counts.npz", "a-val.array_record-0-of-1.bak"]
    for name in theirs:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "link").symlink_to("nowhere")
    build(lambda: [example(2)], "a", str(tmp_path), overwrite=True)
    annotate("a", reading_with(lambda image: []), str(tmp_path))
    assert [(folder / name).read_text() for name in theirs] == theirs
    assert (folder / "link").is_symlink() and (folder / "skipped.jsonl").exists()
    assert ids(tmp_path) == ["2"] and not (folder / "val.counts.npz").exists()

    before = files(tmp_path)
    with pytest.raises(UserError, match=r"mine\.counts\.npz is not ours"):
        build(lambda: [example(3, "mine")], "a", str(tmp_path), overwrite=True)
    assert files(tmp_path) == before


@pytest.mark.parametrize("other_split", [False, True])
def test_annotate_never_undoes_a_prepare(other_split, tmp_path):
    build(lambda: [example(0), example(1, "val" if other_split else "train")], "a", str(tmp_path))

    def prepare_meanwhile(image):
        build(lambda: [example("new")], "a", str(tmp_path), overwrite=True)
        return []

    with pytest.raises(UserError, match="Another command replaced a"):
        annotate("a", reading_with(prepare_meanwhile), str(tmp_path))
    assert ids(tmp_path) == ["new"]


def test_prepare_never_replaces_one_that_appeared_meanwhile(tmp_path):
    calls = []

    def read():
        calls.append(None)
        if len(calls) == 2:
            build(lambda: [example("first")], "a", str(tmp_path))
        return [example("second")]

    with pytest.raises(UserError, match="--overwrite"):
        build(read, "a", str(tmp_path))
    assert ids(tmp_path) == ["first"]


def test_a_full_disk_is_named_and_harms_nothing(tmp_path):
    examples = [*map(example, range(200))]
    folder, _ = build(examples.copy, "a", str(tmp_path))
    before = files(folder)
    for command in (
        lambda: build(examples.copy, "a", str(tmp_path), overwrite=True),
        lambda: annotate("a", reading_with(lambda image: []), str(tmp_path)),
    ):
        with pytest.raises(UserError, match=r"no room.*is unchanged"), files_of_at_most(150_000):
            command()
        assert files(folder) == before and not list(folder.parent.glob(".*"))


def test_a_reader_keeps_its_data_or_stops_when_the_dataset_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 2000)  # two records
    examples = [*map(example, range(4)), example(4, "val")]
    build(examples.copy, "a", str(tmp_path))
    dataset = Dataset("a", str(tmp_path))
    train = dataset["train"]
    assert train[0].id == "0"
    build(examples[::-1].copy, "a", str(tmp_path), overwrite=True)  # the same names and sizes
    assert train[1].id == "1"
    in_a_worker = pickle.loads(pickle.dumps(train))
    for read in (
        lambda: train[2],
        lambda: train[2],
        lambda: dataset["val"],
        lambda: in_a_worker[0],
    ):
        with pytest.raises(UserError, match="Another command replaced a"):
            read()


@pytest.mark.slow
def test_a_worker_process_stops_with_the_message(tmp_path):
    build(lambda: [example(0)], "a", str(tmp_path))
    records = grain.MapDataset.source(Dataset("a", str(tmp_path))["train"])
    build(lambda: [example(1)], "a", str(tmp_path), overwrite=True)
    with pytest.raises(UserError, match="Another command replaced a"):
        next(stream(records, 1, lambda batch: batch, batch_bytes=1))


def test_ocr_that_found_nothing_is_told_from_none(tmp_path):
    build(lambda: [example(0), example(1, "val")], "a", str(tmp_path))
    with pytest.raises(UserError, match="a/train has no OCR"):
        _check_ocr([Dataset("a", str(tmp_path))["train"]])
    annotate("a", reading_with(lambda image: []), str(tmp_path), only="train")
    dataset = Dataset("a", str(tmp_path))
    assert (dataset["train"].ocr_done, dataset["val"].ocr_done) == (True, False)
    _check_ocr([dataset["train"]])


def test_a_checksum_follows_the_content_and_not_the_preparing(tmp_path):
    def checksums(examples):
        build(examples.copy, "a", str(tmp_path), overwrite=True)
        train = Dataset("a", str(tmp_path))["train"]
        return train.checksum(), train.checksum(sampled=2)

    examples = [*map(example, range(3))]
    whole, ends = checksums(examples)
    assert checksums(examples) == (whole, ends)
    texts = '[["caption {}"], [], [], []]'
    stored = (examples[n].pictures[0]() + texts.format(n).encode() for n in (0, 2))
    assert ends == zlib.crc32(b"".join(stored))  # as released workdirs hold it
    changed = checksums([examples[0], example(7), examples[2]])
    assert changed[0] != whole and changed[1] == ends
