import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image, ImageDraw

import vlmo_jax
from tests.helpers import ROOT, frame_numbers, match_logits, noise_picture, write_video
from tests.search.conftest import AWKWARD_NAMES, export_random_model
from vlmo_jax import UserError, build_index, open_index
from vlmo_jax.objectives.similarity import SimilarityObjective
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.record import Word
from vlmo_jax.search.indexing import destination, writer
from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.store import nearest
from vlmo_jax.search.store.database import DATABASE, Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.search.wording import span

QUERY = "a red dog"
BFLOAT16 = "--dtype=bfloat16"


def scores(index):
    hits = open_index(index).search(QUERY, 100)
    return {(Path(hit.file).name, hit.start): hit.score for hit in hits}


def edit(index, statement):
    with closing(sqlite3.connect(index / DATABASE)) as database:
        database.executescript(statement)


def test_hits_are_the_models_own_cosines_best_first(album, checkpoint):
    model, hits = vlmo_jax.load(checkpoint), open_index(album.out).search(QUERY, top=100)
    expected = model.embed_images(album.pictures) @ model.embed_texts(QUERY)[0]
    found = {hit.file: hit.score for hit in hits}
    np.testing.assert_allclose([found[str(p)] for p in album.pictures], expected, atol=1e-5)
    assert hits == sorted(hits, key=lambda hit: -hit.score) and len(hits) == 8
    assert open_index(album.out).search(QUERY, top=3) == hits[:3]


def test_an_example_finds_itself_and_a_frame_finds_its_time(album):
    index = open_index(album.out)
    best = index.search_like(album.pictures[3])[0]
    assert best == vlmo_jax.Hit(str(album.pictures[3]), pytest.approx(1, abs=1e-5), None, None)
    best = index.search_like(Image.new("RGB", (32, 24), (6 * 25,) * 3))[0]  # second 25's grey
    assert (best.file, span(best.start, best.end)) == (str(album.video), "0:20 to 0:30")
    assert frame_numbers([best.picture()])[0] in (24, 25)


def test_a_short_video_is_embedded_as_embed_videos_does(tmp_path, checkpoint):
    video, model = write_video(tmp_path / "videos" / "short.mp4"), vlmo_jax.load(checkpoint)
    build_index(video.parent, tmp_path / "index", checkpoint)
    (hit,) = open_index(tmp_path / "index").search(QUERY)
    expected = model.embed_videos(video)[0] @ model.embed_texts(QUERY)[0]
    assert (hit.score, hit.start, hit.end) == pytest.approx((expected, 0, 4), abs=1e-5)
    assert open_index(tmp_path / "index").search_like(video)[0].score == pytest.approx(1, abs=1e-5)


def test_reranking_adds_the_itm_logit(photos, out, checkpoint):
    index, run = open_index(out), vlmo_jax.load(checkpoint)._run
    plain = index.search(QUERY, top=4)
    rows = [(run.frames([hit.file]), *run.text(QUERY)) for hit in plain]
    totals = [hit.score for hit in plain] + run(match_logits, rows, 4)[:, 1]
    hits, order = index.search(QUERY, top=2, rerank=4), np.argsort(-totals)[:2]
    assert [hit.file for hit in hits] == [plain[n].file for n in order]
    np.testing.assert_allclose([hit.score for hit in hits], totals[order], atol=1e-5)
    os.remove(plain[0].file)
    with pytest.raises(UserError, match="run `vlmo index` again"):
        index.search(QUERY, rerank=4)


class Darkest(SimilarityObjective):
    """A similarity that can be told from the pixels: the darker picture is the better."""

    name = "dark"

    def embed_images(self, model, frames, keys):
        return frames.astype("float32").mean(axis=(1, 2, 3, 4))

    def embed_texts(self, model, tokens, lengths, keys):
        return lengths

    def similarity(self, model, texts, images):
        return 0 * texts[:, None] - images


def test_an_objectives_own_similarity_sorts_the_first_hits(album, monkeypatch):
    plain = open_index(album.out).search(QUERY, 8)
    index = open_index(album.out, objectives=[Darkest()])
    hits = index.search(QUERY, 8)
    brightness = [np.mean(hit.picture()) for hit in hits]
    np.testing.assert_allclose([-hit.score for hit in hits], brightness, atol=8)
    assert hits == sorted(hits, key=lambda hit: -hit.score) and hits[0].start == 0
    assert index.search(QUERY, 1) == hits[:1]
    monkeypatch.setattr("vlmo_jax.search.querying.searcher.SHORTLIST", 3)
    assert index.search(QUERY, 8)[3:] == plain[3:]


def test_a_rerun_gives_what_a_new_index_would(tmp_path, photos, out, checkpoint):
    opened_before = open_index(out)
    (photos / "0.png").unlink()
    noise_picture(11).save(photos / "1.png")
    (photos / "2.png").write_text("no longer a picture")
    noise_picture(12).save(photos / "new.JPG")
    done = build_index(photos, out)
    assert (done.embedded, done.unchanged, done.forgotten, done.vectors) == (2, 2, 1, 4)
    assert list(done.unreadable) == ["2.png"]
    build_index(photos, tmp_path / "fresh", checkpoint)
    assert scores(out) == pytest.approx(scores(tmp_path / "fresh"), abs=1e-5)
    assert opened_before.search(QUERY) == open_index(out).search(QUERY)


def test_a_rerun_with_no_change_and_the_help_import_no_jax(photos, out):
    script = f"""
import contextlib, sys
from vlmo_jax.commands import main
for verb in ("index", "search", "serve"):
    with contextlib.suppress(SystemExit):
        main([verb, "--help"])
sys.exit(main(["index", {str(photos)!r}, "--out", {str(out)!r}]) or "jax" in sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "0 embedded, 5 unchanged" in printed and printed.count("usage: vlmo") == 3


def test_a_run_stopped_inside_a_video_keeps_its_work(
    tmp_path, album, checkpoint, monkeypatch, capsys
):
    read, spans = writer.read_clip, []

    def stop_at_the_third_segment(file, frames, start, *others):
        spans.append(start)
        if start and start > 15 and spans.count(start) == 1:
            raise KeyboardInterrupt
        return read(file, frames, start, *others)

    monkeypatch.setattr("vlmo_jax.inference.runner.ROWS_PER_DEVICE", 1)
    monkeypatch.setattr(writer, "read_clip", stop_at_the_third_segment)
    with pytest.raises(KeyboardInterrupt):
        build_index(album.folder, tmp_path, checkpoint)
    saved = scores(tmp_path)
    assert "half built" in capsys.readouterr().err
    assert [name for name, _ in saved].count("long.avi") == 2
    before = len(spans)
    assert build_index(album.folder, tmp_path).embedded == 8 - len(saved)
    assert len(spans) == before + 1
    assert scores(tmp_path) == pytest.approx(scores(album.out), abs=1e-5)


def test_unreadable_files_are_listed_and_others_left_alone(photos, out, vlmo):
    for name in ("empty.jpg", "empty.mp4", "phone.dng", "notes.txt", ".hidden.png"):
        (photos / name).touch()
    (photos / "link.png").symlink_to("nowhere")
    os.mkfifo(photos / "pipe.png")
    code, printed = vlmo("index", photos, "--out", out)
    skipped = [line.split()[1] for line in printed.splitlines() if line.startswith("Skipped")]
    assert (code, skipped) == (0, ["empty.jpg:", "empty.mp4:", "link.png:", "phone.dng:"])
    assert "5 unchanged, 0 forgotten, 4 unreadable" in printed


def test_a_folder_that_cannot_be_listed_is_not_forgotten(photos, out, monkeypatch):
    (photos / "locked").mkdir()
    (photos / "0.png").rename(photos / "locked" / "0.png")
    build_index(photos, out)
    scandir = os.scandir

    def refuse(path):
        if os.fspath(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    done = build_index(photos, out)
    assert (done.unreadable, done.vectors) == ({"locked": "Permission denied."}, 5)


def test_an_index_knows_its_model_wherever_that_lies(tmp_path, photos, checkpoint):
    own, out = shutil.copytree(checkpoint, tmp_path / "own"), tmp_path / "index"
    other = export_random_model(tmp_path / "other", seed=1)
    build_index(photos, out, own)
    before = scores(out)
    for use in (lambda: build_index(photos, out, other), lambda: open_index(out, other)):
        with pytest.raises(UserError, match="is another model"):
            use()
    own.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="give its new place"):
        open_index(out)
    other.rename(own)
    (photos / "0.png").touch()
    with pytest.raises(UserError, match="has changed since"):
        build_index(photos, out)
    assert build_index(photos, out, tmp_path / "moved").embedded == 1
    assert scores(out) == pytest.approx(before, abs=1e-5)


def test_a_moved_folder_is_followed_and_another_one_refused(tmp_path, photos, out, album):
    with pytest.raises(UserError, match="is the index of"):
        build_index(album.folder, out)
    moved = photos.rename(tmp_path / "moved")
    assert build_index(moved, out).unchanged == 5
    assert {Path(hit.file).parent for hit in open_index(out).search(QUERY)} == {moved}


def test_mistakes_are_named_and_lose_nothing(tmp_path, photos, out, vlmo):
    (tmp_path / "empty").mkdir()
    no_itm = export_random_model(tmp_path / "dual", heads=("itc",))
    build_index(photos, tmp_path / "dual-index", no_itm)
    before = scores(out)
    for message, arguments in {
        "is no folder": ["index", tmp_path / "absent", "--out", out],
        "holds no pictures": ["index", tmp_path / "empty", "--out", out],
        "no index or empty folder": ["index", photos, "--out", photos],
        "has segments of 10 s": ["index", photos, "--out", out, "--segment_seconds=3"],
        "is no index.": ["search", photos, QUERY],
        "either words or --like": ["search", out],
        "must be some words": ["search", out, " "],
        "top must be from 1": ["search", out, QUERY, "--top=0"],
        "is no file": ["search", out, "--like", tmp_path / "absent.png"],
        "trained with loss.itm": ["search", tmp_path / "dual-index", QUERY, "--rerank=3"],
    }.items():
        code, printed = vlmo(*arguments)
        assert code == 1 and message in printed, printed
    with filelock.FileLock(out / destination.LOCK), pytest.raises(UserError, match="is writing"):
        build_index(photos, out)
    assert scores(out) == before


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 5", "newer vlmo-jax"),
        ("UPDATE header SET json = '{}'", "is damaged"),
        ("UPDATE segments SET vector = x'00' WHERE id = 2", "is damaged"),
        (
            "UPDATE files SET name = '../' || name; UPDATE segments SET name = '../' || name",
            "outside",
        ),
        ("", "is damaged"),
    ],
)
def test_a_newer_or_damaged_index_is_refused(tmp_path, album, statement, message):
    copy = shutil.copytree(album.out, tmp_path / "copy")
    if statement:
        edit(copy, statement)
    else:
        os.truncate(copy / DATABASE, 5000)
    with pytest.raises(UserError, match=message):
        open_index(copy).search(QUERY)


def test_names_stay_text_in_the_terminal_and_in_json(album, vlmo):
    query = '"\n$(x)'
    hits = json.loads(vlmo("search", album.out, query, "--json")[1])
    assert {Path(hit["file"]).name for hit in hits} == {*AWKWARD_NAMES, "long.avi"}
    assert list(hits[0]) == ["file", "score", "start", "end"]
    lines = vlmo("search", album.out, query)[1].splitlines()
    assert len(lines) == len(hits) and all(line.isprintable() for line in lines)
    for shown in [r"two\nlines \x1b[31m.png", AWKWARD_NAMES[3], "long.avi  0:10 to 0:20"]:
        assert any(line.endswith(shown) for line in lines)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_survives(photos, out, vlmo):
    path = (photos / "0.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
    build_index(photos, out)
    assert json.loads(vlmo("search", out, "--like", path, "--json")[1])[0]["file"] == str(path)
    assert r"caf\udce9.png" in vlmo("search", out, QUERY)[1]


def test_a_model_that_reads_scene_text_gets_ocr(tmp_path, monkeypatch):
    export, sign = ROOT / "tests/stored/format_1/export", Image.new("RGB", (64, 32), "white")
    ImageDraw.Draw(sign).text((4, 4), "cafe", "black")
    (tmp_path / "signs").mkdir()
    sign.save(tmp_path / "signs" / "sign.png")
    words = (Word("cafe", (0.1, 0.1, 0.5, 0.5)),)
    monkeypatch.setattr("vlmo_jax.search.indexing.build.ocr_engine", lambda: None)
    monkeypatch.setattr("vlmo_jax.inference.runner.recognise", lambda image: words)
    build_index(tmp_path / "signs", tmp_path / "index", export)
    model = vlmo_jax.load(export)
    read, unread = (model.embed_images(sign, [w])[0] for w in (words, []))
    ((_, (stored,)),) = Store(tmp_path / "index").blocks()
    assert abs(stored - read).max() < 1e-5 < 1e-3 < abs(stored - unread).max()


def test_a_large_index_is_approximate_and_never_stale(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(nearest, "APPROXIMATE_FROM", 3000)
    rng = np.random.default_rng(0)
    vectors = (
        rng.normal(size=(30, 16))[rng.integers(30, size=3021)] + rng.normal(size=(3021, 16)) / 2
    )
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4")
    stored, queries, late = np.split(vectors, [3000, 3020])
    store = Store.create(tmp_path, Header("photos", "", "", 16, 1, 10))
    store.add([Segment(f"{n}.png", Stamp(0, 0), 1) for n in range(3000)], stored)
    nearest.refresh_cells(store)
    find, found = Finder(Store(tmp_path)), 0
    assert isinstance(find.nearest, nearest.Approximate)
    for query in queries:
        truth = {f"{n}.png": stored[n] @ query for n in np.argsort(stored @ -query)[:10]}
        for match in find(query, 10):
            found += match.score == pytest.approx(truth.get(match.segment.name), abs=1e-6)
    assert found >= 0.95 * 200
    assert len(find(queries[0], 2000)) == 2000  # more than the probed cells hold

    store.add([Segment("late.png", Stamp(0, 0), 1)], late)  # as a stopped run leaves it
    assert find.is_stale()
    find = Finder(find.store)
    assert find(late[0], 1)[0].segment.name == "late.png" and not find.is_stale()
    nearest.refresh_cells(store)
    (cells,) = tmp_path.glob("*.faiss")
    assert find.is_stale() and stat.S_IMODE(cells.stat().st_mode) == 0o600
    find = Finder(find.store)
    assert find(late[0], 1)[0].segment.name == "late.png"
    assert isinstance(find.nearest, nearest.Approximate)
    os.truncate(cells, 1000)
    with pytest.raises(UserError, match="is damaged"):
        Finder(store)(late[0], 1)


def test_a_query_bank_takes_its_penalty_from_each_score(photos, out, checkpoint, data_dir, vlmo):
    plain, example = scores(out), open_index(out).search_like(photos / "0.png")
    assert vlmo("index", photos, "--out", out, "--query_bank=toy", "--data_dir", data_dir)[0] == 0
    assert open_index(out).search_like(photos / "0.png") == example
    noise_picture(5).save(photos / "5.png")
    build_index(photos, out)  # which needs the dataset no more
    model, files = vlmo_jax.load(checkpoint), sorted(photos.iterdir())
    captions = {text for each in Dataset("toy", data_dir)["train"] for text in each.captions}
    pictures = model.embed_images(files)
    nearest_16 = np.sort(pictures @ model.embed_texts(captions).T)[:, -16:]
    expected = pictures @ model.embed_texts(QUERY)[0] - 0.75 * nearest_16.mean(axis=1)
    hits = open_index(out).search(QUERY, top=2)
    assert [hit.file for hit in hits] == [str(files[n]) for n in np.argsort(-expected)[:2]]
    np.testing.assert_allclose([hit.score for hit in hits], np.sort(expected)[:-3:-1], atol=1e-5)
    vlmo("index", photos, "--out", out, "--query_bank=")
    assert plain.items() < scores(out).items()


def test_a_search_says_that_the_drive_went_during_indexing(photos, out, vlmo, monkeypatch):
    noise_picture(9).save(photos / "new.png")
    away, embed = photos.with_name("away"), writer.Writer.embed
    with monkeypatch.context() as patch:
        patch.setattr(writer.Writer, "embed", lambda *given: photos.rename(away) and embed(*given))
        build_index(photos, out)
    away.rename(photos)
    for query in (QUERY, f"--like={photos / '0.png'}"):
        assert "half built: it has 5 of 6 files" in vlmo("search", out, query)[1]
    build_index(photos, out)
    assert len(scores(out)) == 6 and "half built" not in vlmo("search", out, QUERY)[1]


def test_only_its_owner_reads_an_index_unless_it_is_shared(photos, out):
    assert stat.S_IMODE((out / DATABASE).stat().st_mode) == 0o600
    (out / DATABASE).chmod(0o640)
    (draft := out / f".{DATABASE}.0123abcd").touch()  # of a run that was killed
    build_index(photos, out)
    assert stat.S_IMODE((out / DATABASE).stat().st_mode) == 0o640 and not draft.exists()


def test_an_index_is_searched_in_any_type(tmp_path, photos, out, checkpoint, vlmo):
    vlmo("index", photos, "--out", tmp_path / "rounded", f"--checkpoint={checkpoint}", BFLOAT16)
    hits = json.loads(vlmo("search", out, QUERY, "--json", BFLOAT16)[1])
    exact = scores(out)
    for rounded in (
        scores(tmp_path / "rounded"),
        {(Path(hit["file"]).name, None): hit["score"] for hit in hits},
    ):
        assert exact != rounded == pytest.approx(exact, abs=0.03)


def test_ocr_reads_several_pictures_at_once(photos, out, signs, monkeypatch):
    (photos / "4.png").unlink()
    both = threading.Barrier(2, timeout=60)
    monkeypatch.setattr("vlmo_jax.parallel.cores", lambda: 2)
    monkeypatch.setattr("vlmo_jax.media.ocr.recognise", lambda _: both.wait() * [])
    assert build_index(photos, out, ocr=True).ocr_read == 4
