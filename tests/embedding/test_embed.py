import errno
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import vlmo_jax
from tests.helpers import (
    encoded,
    micro_model,
    noise_folder,
    noise_picture,
    random_weights,
    with_parts,
    write_video,
)
from tests.pods.jobs import Job
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.embedding import writing
from vlmo_jax.embedding.items import of_folder
from vlmo_jax.embedding.tables import TableMaker
from vlmo_jax.pipeline.datasets import Dataset


@pytest.fixture(scope="module")
def model(trained):
    return vlmo_jax.load(trained)


@pytest.fixture
def photos(tmp_path):
    return noise_folder(tmp_path / "photos", 8)


@pytest.fixture
def embed(vlmo, trained, tmp_path, monkeypatch):
    """Gives the file's columns, or None if the command failed, and what it printed."""
    monkeypatch.setattr(writing, "CHUNK", 4)

    def run(source, *flags, checkpoint=trained):
        out = tmp_path / "vectors.parquet"
        code, text = vlmo("embed", source, f"--checkpoint={checkpoint}", f"--out={out}", *flags)
        return None if code else pq.read_table(out).to_pydict(), text

    return run


def stopped(*_):
    raise KeyboardInterrupt


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_folder_with_a_video_and_bad_files(embed, photos, model, tmp_path):
    write_video(photos / "clips" / "a.mp4")
    (photos / "2.png").write_bytes(b"no picture")
    (photos / "notes.txt").write_text("")
    os.mkfifo(photos / "pipe.jpg")
    columns, text = embed(photos)
    good = [f"{number}.png" for number in (0, 1, 3, 4, 5, 6, 7)]
    assert list(columns) == ["id", "embedding"] and columns["id"] == [*good, "clips/a.mp4"]
    close(columns["embedding"][:7], model.embed_images(photos / name for name in good))
    close(columns["embedding"][7:], model.embed_videos(photos / "clips/a.mp4"))
    listed = (tmp_path / "vectors.parquet.skipped.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in listed] == ["2.png", "pipe.jpg"]
    assert "Skipped 2" in text and "notes.txt" in text
    assert not (tmp_path / "vectors.parquet.parts").exists()


def test_a_table_gives_each_pair_its_score(embed, photos, model):
    pairs = [("0.png", "a red circle"), ("0.png", "一只狗"), ("1.png", "a square")]
    rows = [("photo", "text"), *pairs, ("absent.png", "a dog"), ("2.png", "")]
    (photos / "t.csv").write_text("".join(f"{file};{caption}\n" for file, caption in rows))
    columns, text = embed(photos / "t.csv", "--file_column=photo")
    assert list(zip(columns["id"], columns["text"], strict=True)) == [*pairs, ("2.png", None)]
    pictures = model.embed_images(photos / file for file in columns["id"])
    texts = model.embed_texts(caption for _, caption in pairs)
    close(columns["embedding"], pictures)
    close(columns["text_embedding"][:3], texts)
    close(columns["score"][:3], np.diag(pictures[:3] @ texts.T))
    assert columns["score"][3] is None and not any(columns["text_embedding"][3])
    assert "absent.png" in text and "cannot read 1 of the texts" in text


@pytest.mark.parametrize("precision", ["float32", "float16", "int8", "binary"])
def test_small_vectors_of_two_runs_can_be_compared(precision, embed, photos, model, tmp_path):
    texts, out = ["a red circle", "a square"], tmp_path / "vectors.parquet"
    (tmp_path / "queries.txt").write_text("\n".join(texts))
    flags, described = ("--dimensions=8", f"--precision={precision}", "--overwrite"), []
    for source, whole in (
        ([photos], model.embed_images(sorted(photos.iterdir()))),
        ([tmp_path / "queries.txt", "--format=text"], model.embed_texts(texts)),
    ):
        embed(*source, *flags)
        table = pq.read_table(out)
        stored, first = np.stack(table["embedding"].to_numpy()), whole[:, :8]
        assert stored.dtype == precision.replace("binary", "uint8")
        if precision == "binary":
            np.testing.assert_array_equal(np.unpackbits(stored, axis=1), first > 0)
        elif precision == "int8":
            assert abs(stored - 127 * first / abs(first).max(1, keepdims=True)).max() < 0.51
        else:
            assert abs(stored - first / np.linalg.norm(first, axis=1)[:, None]).max() < 1e-3
        described.append(json.loads(table.schema.metadata[b"vlmo_jax"]))
    assert described[0] == described[1]
    assert (described[0]["dimensions"], described[0]["precision"]) == (8, precision)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--dimensions=8", "--precision=int8", "--columns=sku"])
def test_a_stopped_run_does_not_resume_with_other_settings(flag, embed, photos, monkeypatch):
    (photos / "t.csv").write_text("file,sku\n0.png,a\n1.png,b\n")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_join", stopped)
        assert embed(photos / "t.csv")[0] is None
    assert any(photos.parent.glob("vectors.parquet.parts/*.parquet"))
    columns, text = embed(photos / "t.csv", flag)
    assert "earlier run" not in text
    assert columns == embed(photos / "t.csv", flag, "--overwrite")[0]


def test_a_file_of_format_1_is_still_ours(embed, photos, tmp_path):
    old = pa.table({"id": ["0.png"]}, metadata={"vlmo_jax": '{"format": 1, "checkpoint": "a"}'})
    pq.write_table(old, tmp_path / "vectors.parquet")
    assert "already written" in embed(photos)[1]
    assert len(embed(photos, "--overwrite")[0]["id"]) == 8


SHOP = """\
file,caption,SKU,id
0.png,a red circle,007,1
1.png,,008,2
0.png,a circle,009,3
1.png,,010,
0.png,,011,5
"""


def test_every_product_keeps_its_own_columns(embed, photos, model):
    (photos / "shop.csv").write_text(SHOP)
    columns, _ = embed(photos / "shop.csv", "--columns=sku, id")
    assert list(zip(*map(columns.get, ["id", "text", "sku", "source_id"]), strict=True)) == [
        ("0.png", "a red circle", "007", "1"),
        ("0.png", "a circle", "009", "3"),
        ("0.png", None, "011", "5"),
        ("1.png", None, "008", "2"),
        ("1.png", None, "010", None),
    ]
    close(columns["embedding"], model.embed_images(photos / file for file in columns["id"]))


def test_the_columns_of_a_dataset(embed, vlmo, photos, tmp_path):
    (photos / "shop.csv").write_text(SHOP)
    where = f"--data_dir={tmp_path}/data"
    vlmo("prepare", "table", photos / "shop.csv", "--name=shop", "--columns=sku", where)
    assert "Did you mean 'sku'" in embed("shop", "--columns=skus", where)[1]
    assert embed("shop", "--columns=sku", where)[0]["sku"][:2] == ["007", "009"]


def test_pictures_inside_a_parquet_table(embed, model, tmp_path):
    pictures = [encoded(noise_picture(number)) for number in range(5)]
    images = [{"bytes": each, "path": f"{n}.png"} for n, each in enumerate(pictures)]
    pq.write_table(pa.table({"image": images, "caption": ["a"] * 5}), tmp_path / "in.parquet")
    close(embed(tmp_path / "in.parquet")[0]["embedding"], model.embed_images(pictures))


def test_a_dataset_and_one_of_texts(embed, model, data_dir):
    records = list(Dataset("toy", data_dir)["val"])
    texts = model.embed_texts(record.captions[0] for record in records)
    columns, _ = embed("toy", "--split=Validation", f"--data_dir={data_dir}")
    assert columns["id"] == [record.id for record in records] and set(columns["split"]) == {"val"}
    close(columns["embedding"], model.embed_images(record.frames[0] for record in records))
    close(columns["text_embedding"], texts)
    columns, _ = embed("toy_text", "--split=val", f"--data_dir={data_dir}", "--overwrite")
    assert list(columns) == ["id", "embedding", "text", "split"]
    close(columns["embedding"], texts)


def test_a_vision_model_leaves_out_the_captions(embed, photos, tmp_path):
    whole = micro_model()
    stack = replace(whole.vision.stack, experts=False, vl_layers=0)
    config = replace(with_parts(whole), vision=replace(whole.vision, stack=stack), text=None)
    write_export(Bundle(config, random_weights(config)), tmp_path / "vision")
    (photos / "t.csv").write_text("file,caption\n0.png,a\n0.png,b\n1.png,c\n")
    columns, text = embed(photos / "t.csv", checkpoint=tmp_path / "vision")
    assert columns and list(columns) == ["id", "embedding", "split"], text
    expected = vlmo_jax.load(tmp_path / "vision").embed_images([photos / "0.png", photos / "1.png"])
    close(columns["embedding"], expected)


@pytest.mark.parametrize("change", ["nothing", "a file", "a setting", "a saved part"])
def test_a_stopped_run_resumes_and_keeps_nothing_stale(change, embed, photos, model, monkeypatch):
    make, chunks = TableMaker.__call__, []

    def fills_the_disk_once(maker, chunk):
        chunks.append(chunk[0].name)
        if len(chunks) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return make(maker, chunk)

    monkeypatch.setattr(TableMaker, "__call__", fills_the_disk_once)
    assert "no room" in embed(photos)[1] and not (photos.parent / "vectors.parquet").exists()
    (part,) = photos.parent.glob("vectors.parquet.parts/*")
    (mine := part.with_name("mine.txt")).write_text("mine")
    if change == "a file":
        noise_picture(99).save(photos / "1.png")
    if change == "a saved part":
        content = bytearray(part.read_bytes())
        content[300:308] = bytes(8)
        part.write_bytes(content)
        assert "lost or damaged" in embed(photos)[1]
    columns, text = embed(photos, *["--frames=2"] * (change == "a setting"))
    assert chunks.count("0.png") == (1 if change == "nothing" else 2)
    assert change != "nothing" or "had done 4 items" in text
    close(columns["embedding"], model.embed_images(sorted(photos.iterdir())))
    assert list(mine.parent.iterdir()) == [mine]


def test_a_run_without_its_drive_keeps_the_saved_parts(embed, photos, tmp_path, monkeypatch):
    table = tmp_path / "t.csv"
    table.write_text("file,caption\n" + "".join(f"photos/{n}.png,a\n" for n in range(8)))

    with monkeypatch.context() as patch:
        patch.setattr(writing, "_join", stopped)
        assert "Interrupted" in embed(table)[1]
    unplugged = photos.rename(tmp_path / "unplugged")
    assert "Nothing in" in embed(table)[1]
    unplugged.rename(photos)
    assert "had done 8 items" in embed(table)[1]


@pytest.mark.parametrize("source", ["photos", "t.csv", "photos --format=sidecar"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_drive_that_goes_fails_the_run(source, overwrite, embed, photos, tmp_path, monkeypatch):
    rows = "".join(f"photos/{n}.png,a\n" for n in range(8))
    (tmp_path / "t.csv").write_text(f"file,caption\n{rows}")
    for number in range(8):
        (photos / f"{number}.txt").write_text("a")
    arguments, out = f"{tmp_path}/{source} --overwrite".split(), tmp_path / "vectors.parquet"
    before = overwrite and embed(*arguments)[0] and out.read_bytes()
    write, away = writing.write_part, tmp_path / "away"

    def write_and_unplug(*given):
        write(*given)
        photos.rename(away)
        photos.mkdir()  # as a mount point stays

    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_part", write_and_unplug)
        columns, text = embed(*arguments)
    cause = "No such file" if "sidecar" in source else "as if its drive were unplugged"
    assert columns is None and cause in text
    assert (out.exists() and out.read_bytes()) == before
    away.replace(photos)
    columns, text = embed(*arguments)
    assert len(columns["id"]) == 8 and "had done 4 items" in text


@pytest.mark.parametrize("source", ["photos", "t.csv"])
def test_vectors_on_an_absent_drive_are_not_overwritten(source, embed, photos, tmp_path):
    (photos / "nas").symlink_to(drive := noise_folder(tmp_path / "drive", 1))
    (tmp_path / "t.csv").write_text("file,caption\nphotos/0.png,a\nphotos/nas/0.png,a\n")
    rows = len(embed(tmp_path / source)[0]["id"])
    drive.rename(tmp_path / "away")
    assert "nas/0.png, which cannot be reached" in embed(tmp_path / source, "--overwrite")[1]
    out = tmp_path / "vectors.parquet"
    assert len(pq.read_table(out)) == rows
    out.unlink()
    columns, text = embed(tmp_path / source)
    assert len(columns["id"]) == rows - 1 and "An earlier run had done" in text


@pytest.mark.parametrize("flags", [[], ["--format=sidecar"]])
@pytest.mark.parametrize("place", ["a mount point", "a link"])
def test_a_drive_that_went_before_the_run_loses_no_vectors(place, flags, embed, photos, tmp_path):
    drive = noise_folder(photos / "nas" if place == "a mount point" else tmp_path / "drive", 2)
    if place == "a link":
        (photos / "nas").symlink_to(drive)
    for picture in [*photos.glob("*.png"), *drive.glob("*.png")]:
        picture.with_suffix(".txt").write_text("a")
    assert len(embed(photos, *flags)[0]["id"]) == 10
    drive.rename(tmp_path / "away")
    if place == "a mount point":
        drive.mkdir()
    assert "nas/0.png, which cannot be reached" in embed(photos, "--overwrite", *flags)[1]
    assert len(pq.read_table(tmp_path / "vectors.parquet")) == 10
    drive.rmdir() if place == "a mount point" else (photos / "nas").unlink()
    assert len(embed(photos, "--overwrite", *flags)[0]["id"]) == 8


def test_a_resume_without_one_of_two_drives_keeps_its_parts(embed, photos, tmp_path, monkeypatch):
    drive, table = noise_folder(tmp_path / "drive", 4), tmp_path / "t.csv"
    files = [f"{folder}/{n}.png" for folder in ("drive", "photos") for n in range(4)]
    table.write_text("\n".join(["file", *files]))
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_join", stopped)
        embed(table)
    drive.rename(tmp_path / "away")
    columns, text = embed(table)
    assert columns is None and "drive/0.png, which cannot be reached" in text
    (tmp_path / "away").rename(drive)
    columns, text = embed(table)
    assert columns["id"] == files and "had done 8 items" in text


def test_a_second_run_with_the_same_out_is_refused(embed, photos, monkeypatch):
    write, second = writing.write_part, []

    def write_and_start_another(*given):
        write(*given)
        second.append(embed(photos, "--overwrite"))

    monkeypatch.setattr(writing, "write_part", write_and_start_another)
    assert len(embed(photos)[0]["id"]) == 8 and len(second) == 2
    assert all("Another `vlmo embed` is writing" in text for _, text in second)


def test_a_resumed_run_tries_skipped_files_again(embed, photos, tmp_path, monkeypatch):
    def rewrite(file, content):  # with the same size and time, as after a chmod
        status = file.stat()
        file.write_bytes(content.ljust(status.st_size))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    good = (photos / "1.png").read_bytes()
    for name in ("1.png", "6.png"):
        rewrite(photos / name, b"")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_join", stopped)
        embed(photos)
    rewrite(photos / "1.png", good)
    (scratch := tmp_path / ".vectors.parquet.0123abcd").touch()  # of a run that was killed
    columns, text = embed(photos)
    assert "1.png" in columns["id"] and "had done 4 items" in text and "Skipped 1" in text
    assert not scratch.exists()


def test_it_says_how_many_captions_were_cut(embed, photos):
    rows = [f"{n}.png,{'a red circle ' * (30 if n % 3 == 0 else 1)}\n" for n in range(8)]
    (photos / "t.csv").write_text("".join(["file,caption\n", *rows]))
    assert "all that the model reads: 3." in embed(photos / "t.csv")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_names_that_are_not_utf8_keep_apart(embed, photos):
    for number, name in enumerate([b"caf\xe8.png", b"caf\xe9.png"]):
        (photos / f"{number}.png").rename(photos / os.fsdecode(name))
    assert embed(photos)[0]["id"][-2:] == [r"caf\xe8.png", r"caf\xe9.png"]


def test_a_folder_that_cannot_be_listed_is_skipped(embed, photos, monkeypatch):
    (closed := photos / "closed").mkdir()
    scandir = os.scandir

    def refusing(folder):  # as chmod would, but for root too
        if folder == closed:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    columns, text = embed(photos)
    assert columns and len(columns["id"]) == 8, text
    assert "closed: It is a folder that may not be listed." in text


def test_it_replaces_only_its_own_file_and_only_if_asked(embed, photos, tmp_path):
    pq.write_table(pa.table({"mine": [1]}), out := tmp_path / "vectors.parquet")
    assert "did not write it" in embed(photos, "--overwrite")[1]
    assert pq.read_table(out).column_names == ["mine"]
    out.unlink()
    assert embed(photos)[0] and "already written" in embed(photos)[1]

    for file in photos.iterdir():
        file.write_bytes(b"spoilt")
    assert "Nothing in" in embed(photos, "--overwrite")[1] and len(pq.read_table(out)) == 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{photos}/absent.csv", "does not exist"),
        ("absent --data_dir={photos}", "No dataset 'absent'"),
        ("{photos} --split=test", "does not apply"),
        ("{photos} --format=tabel", "Did you mean 'table'"),
        ("{photos} --out=vectors.npy", "a .parquet file"),
        ("{photos}/t.csv --split=test", "has no test split"),
        ("{photos} --dimensions=5000", "dimensions must be a whole number from 1 to"),
        ("{photos} --dimensions=4 --precision=binary", "multiple of 8"),
        ("{photos} --columns=sku", "does not apply"),
        ("{photos}/t.csv --columns=sku", "has no column 'sku'"),
    ],
)
def test_mistakes(arguments, words, embed, photos):
    (photos / "t.csv").write_text("file,caption\n0.png,a\n")
    columns, text = embed(*arguments.format(photos=photos).split())
    assert columns is None and words in text, text


@pytest.mark.slow
def test_two_hosts_write_what_one_does(embed, photos, trained, tmp_path):
    (photos / "5.png").write_bytes(b"no picture")
    alone, _ = embed(photos)
    program = (
        "import sys, vlmo_jax.commands as c, vlmo_jax.embedding.writing as w;"
        "w.CHUNK = 3; sys.exit(c.main())"
    )
    flags = f"--checkpoint={trained}", f"--out={tmp_path}/two.parquet"
    job = Job("-c", program, "embed", photos, *flags, hosts=2).ends_with(0)
    together = pq.read_table(tmp_path / "two.parquet").to_pydict()
    assert together["id"] == alone["id"] and "5.png" in job.output(0)
    assert "Wrote" not in job.output(1)
    close(together["embedding"], alone["embedding"])


def test_a_left_out_files_name_cannot_break_its_warning(tmp_path, capsys):
    (tmp_path / "two\nlines\x1b[2J.txt").touch()
    of_folder(tmp_path)
    assert "two?lines?[2J.txt" in capsys.readouterr().err
