"""Libraries as people have them: drives that come and go, system folders, copies, full disks."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import files_of_at_most, noise_picture, write_video
from vlmo_jax import UserError, build_index, open_index
from vlmo_jax.search.indexing.folder import scan
from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.querying.written import QUOTE, Scale
from vlmo_jax.search.store import nearest
from vlmo_jax.search.store.database import DATABASE, Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.search.store.words import WordMatch
from vlmo_jax.search.wording import printable, span

FIVE = [f"{seed}.png" for seed in range(5)]


def stored(index):
    with closing(Store(index)) as store:
        return sorted(store.files())


def fill(folder, names, first_seed=20):
    for seed, name in enumerate(names, first_seed):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        noise_picture(seed, (30 + seed, 20)).save(folder / name)
    return folder


def test_no_folder_is_taken_for_one_that_is_unplugged(tmp_path, photos, out, vlmo):
    unplugged = photos.rename(tmp_path / "unplugged")
    same_names = fill(tmp_path / "camera", FIVE)
    some_copies = fill(tmp_path / "album", ["new.png"])
    for name in FIVE[:2]:
        shutil.copy2(unplugged / name, some_copies)
    before = (out / DATABASE).read_bytes()
    for other, found in [(same_names, 0), (some_copies, 2)]:
        code, printed = vlmo("index", other, "--out", out)
        assert code == 1 and f"has {found} of its 5 files" in printed
    fill(photos, ["stray.png"])  # as in a mount point, or on another drive that took its place
    with pytest.raises(UserError, match="has 0 of the 5 files"):
        build_index(photos, out)
    shutil.copy2(unplugged / "0.png", fill(photos, [f"other{n}.png" for n in range(9)]))
    with pytest.raises(UserError, match="has 1 of the 5 files"):
        build_index(photos, out)
    assert (out / DATABASE).read_bytes() == before
    assert "2 unchanged, 3 forgotten" in vlmo("index", some_copies, "--out", out, "--force")[1]


def test_a_move_forgets_nothing_until_the_next_run(tmp_path, photos, out, vlmo):
    moved = photos.rename(tmp_path / "moved")
    (moved / "0.png").unlink()
    assert "Kept 0.png: It is not in the folder's new" in vlmo("index", moved, "--out", out)[1]
    assert stored(out) == FIVE
    assert build_index(moved, out).forgotten == 1


def test_a_drive_inside_the_folder_may_be_unplugged(tmp_path, photos, out, monkeypatch):
    drive, linked = fill(photos / "drive", ["a.png"]), fill(tmp_path / "usb", ["b.png"])
    (photos / "b.png").symlink_to(linked / "b.png")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: Path(path) == drive)
        build_index(photos, out)
    (drive / "a.png").unlink()
    (linked / "b.png").unlink()
    for _ in range(2):
        done = build_index(photos, out)
        assert (done.forgotten, list(done.kept), list(done.unreadable)) == (0, ["drive"], ["b.png"])
    assert build_index(photos, out, force=True).forgotten == 2


def test_files_that_all_moved_within_the_folder_are_followed(photos, out):
    (photos / "2024").mkdir()
    for name in FIVE:
        (photos / name).rename(photos / "2024" / name)
    assert build_index(photos, out).forgotten == 5
    assert stored(out) == [f"2024/{name}" for name in FIVE]


@pytest.mark.parametrize("name", [DATABASE, f"{DATABASE}.new", "index.lock", "cells-1-1.faiss"])
def test_a_folder_with_a_file_of_the_users_is_left_alone(tmp_path, photos, checkpoint, name):
    (folder := tmp_path / "mine").mkdir()
    with closing(sqlite3.connect(folder / name)) as database:
        database.executescript("CREATE TABLE recipes (name)")
    before = (folder / name).read_bytes()
    with pytest.raises(UserError, match=r"no index|not ours"):
        build_index(photos, folder, checkpoint)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {name: before}


def test_the_users_files_in_an_index_survive_an_update(photos, out):
    mine = [out / name for name in ("cells-notes.txt", "cells-1-1.new", f"{DATABASE}.new")]
    for file in mine:
        file.write_text("mine")
    (photos / "0.png").unlink()
    assert build_index(photos, out).forgotten == 1
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, photos, out, monkeypatch):
    fill(photos, [f"{'long' * 50}{number}.png" for number in range(24)])
    connect = sqlite3.connect

    def with_no_room(*arguments, **options):  # SQLite then fails just as on a full disk
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr("vlmo_jax.inference.runner.ROWS_PER_DEVICE", 1)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="no room to write"):
        patch.setattr(sqlite3, "connect", with_no_room)
        build_index(photos, out)
    assert {*FIVE} < {*stored(out)} and len(stored(out)) < 29
    assert build_index(photos, out).vectors == 29


def test_files_that_cannot_be_finished_leave_no_drafts(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    header = Header("photos", "", "", 16, 1, 10)
    with pytest.raises(UserError, match="has room"), files_of_at_most(1000):
        Store.create(tmp_path, header)
    assert not list(tmp_path.iterdir())
    store, vectors = Store.create(tmp_path, header), np.random.default_rng(0).random((900, 16))
    store.add([Segment(f"{n}.png", Stamp(0, 0), 1) for n in range(900)], vectors)
    monkeypatch.setattr(nearest, "APPROXIMATE_FROM", 900)
    with pytest.raises(OSError, match="too large"), files_of_at_most(1000):
        nearest.refresh_cells(store)
    assert [file.name for file in tmp_path.iterdir()] == [DATABASE]


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_system_folders_are_left_out_and_every_other_photo_is_listed(tmp_path):
    system = [
        "a/@eaDir/1.JPG/THUMB.jpg",
        "#recycle/9.jpg",
        "$RECYCLE.BIN/S-1/8.jpg",
        "@Recycle/7.jpg",
    ]
    unread = ["c.jxl", "c.RAF", "c.rw2", "c.orf", "c.psd", "c.svg", "c.MXF"]
    touch(tmp_path, [*system, *unread, "a/1.JPG", "b.HIF", "@home/2.jpg", "a/1.xmp", "notes.txt"])
    listing = scan(tmp_path)
    assert sorted(listing.stamps) == ["@home/2.jpg", "a/1.JPG", "b.HIF"]
    assert sorted(listing.unsupported) == sorted(unread)


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("*.png", "a.jpg old/c.jpg trip/old/d.jpg trip/bold/e.jpg"),
        ("old", "a.jpg b.PNG trip/bold/e.jpg"),
        ("**/old/**", "a.jpg b.PNG trip/bold/e.jpg"),
        ("./old/", "a.jpg b.PNG trip/old/d.jpg trip/bold/e.jpg"),
        ("trip/*", "a.jpg b.PNG old/c.jpg"),
    ],
)
def test_patterns(tmp_path, pattern, left):
    touch(tmp_path, ["a.jpg", "b.PNG", "old/c.jpg", "trip/old/d.jpg", "trip/bold/e.jpg"])
    assert sorted(scan(tmp_path, [pattern]).stamps) == sorted(left.split())


def test_an_index_remembers_what_it_excludes(photos, out, vlmo):
    printed = vlmo("index", photos, "--out", out, "--exclude=[01].*", "--exclude", photos / "2.png")
    assert "--exclude matched: 3" in printed[1] and stored(out) == FIVE[3:]
    assert build_index(photos, out).embedded == 0
    assert "3 embedded" in vlmo("index", photos, "--out", out, "--exclude=")[1]


@pytest.mark.parametrize("pattern", ["photos/Trip [2]/", "link/Trip [2]", "Trip [2]"])
def test_a_path_can_be_excluded_as_a_shell_completes_it(photos, out, pattern, monkeypatch):
    fill(photos, ["Trip [2]/a.png"])
    (photos.parent / "link").symlink_to(photos)
    monkeypatch.chdir(photos.parent)
    assert build_index(photos, out, exclude=pattern).excluded == 1 and stored(out) == FIVE


def test_a_link_to_a_folder_elsewhere_is_listed(tmp_path, photos):
    (photos / "nas").symlink_to(fill(tmp_path / "nas", ["a.png"]))
    (photos / "latest").symlink_to(fill(photos / "2024", ["b.png"]))  # whose photos are indexed
    listing = scan(photos)
    assert list(listing.unreachable) == ["nas"] and {*listing.stamps} == {*FIVE, "2024/b.png"}


def test_a_live_photo_and_its_copies_are_one_hit(tmp_path, checkpoint, vlmo):
    folder = fill(tmp_path / "photos", [f"year/IMG_{number}.HEIC" for number in (1, 2, 3)])
    write_video(folder / "year/IMG_1.MOV", range(25))
    write_video(folder / "year/IMG_2.MOV", range(80))  # too long for a Live Photo
    (folder / "trip").mkdir()
    for file in folder.glob("year/IMG_1.*"):
        shutil.copy(file, folder / "trip")
    shutil.copy(folder / "year/IMG_1.HEIC", folder / "renamed.heic")
    build_index(folder, tmp_path / "index", checkpoint)
    index, twins = open_index(tmp_path / "index"), {*folder.glob("*/IMG_1.*"), *folder.glob("ren*")}
    for example in ("trip/IMG_1.HEIC", "trip/IMG_1.MOV"):
        first, *others = index.search_like(folder / example)
        assert {Path(file) for file in (first.file, *first.copies)} == twins
        assert first.start is None and first.score == pytest.approx(1, abs=1e-5)
        names = sorted(Path(hit.file).name for hit in others)
        assert names == ["IMG_2.HEIC", "IMG_2.MOV", "IMG_3.HEIC"]
    arguments = "search", tmp_path / "index", "--like", folder / "renamed.heic", "--top=3"
    hits = json.loads(vlmo(*arguments, "--json")[1])
    assert [len(hit.get("copies", ())) for hit in hits] == [4, 0, 0]


def test_the_finder_agrees_with_ranking_every_distinct_picture(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 16)).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    pictures = np.concatenate([np.arange(40), rng.integers(8, size=160)])  # some have many copies
    store = Store.create(tmp_path, Header("photos", "", "", 16, 1, 10))
    files = [Segment(f"{n}.png", Stamp(int(each), 0), 1) for n, each in enumerate(pictures)]
    store.add(files, vectors[pictures])
    find = Finder(store)
    for query in vectors[:20]:
        count, weights = int(rng.integers(1, 45)), rng.random(40) * (rng.random(40) < 0.2)
        words = {
            n + 1: WordMatch(("x",), weights[p], is_quoted=True)
            for n, p in enumerate(pictures)
            if weights[p]
        }
        best = np.argsort(-(vectors @ query + (weights > 0) + 0.5 * weights))[:count]
        matches = find(query, count, words, Scale(0.5 / QUOTE, 0))
        found = [(m.segment.stamp.size, len(m.copies) + 1) for m in matches]
        assert found == [(each, (pictures == each).sum()) for each in best]


def test_pictures_that_only_look_alike_to_the_model_stay_apart(tmp_path):
    store = Store.create(tmp_path, Header("photos", "", "", 4, 1, 10))
    store.add([Segment(f"{n}.png", Stamp(n, 0), 1) for n in range(2)], np.full((2, 4), 0.5))
    assert len(Finder(store)(np.full(4, 0.5, "f4"), 10)) == 2


def test_names_and_times_read_as_people_write_them():
    for name in ["9.41.07\u202fAM.png", "a\xa0b\u3000c", "👨\u200d👧"]:
        assert printable(name) == name
    assert printable("a\u202eb\u2028") == r"a\u202eb\u2028"  # these would reorder or break a line
    assert span(0, 0.4) == "0:00.0 to 0:00.4" and span(0, 0.04) == "0:00.00 to 0:00.04"
    assert span(59.6, 3671) == "1:00 to 1:01:11"
