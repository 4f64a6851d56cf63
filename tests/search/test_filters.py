"""Searches that are held to a folder, to some days or to a kind."""

import json
import os
from datetime import date, datetime
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.helpers import noise_picture, write_video
from tests.search.conftest import serving
from tests.search.documents import write_pdf
from tests.search.test_index import QUERY
from vlmo_jax import UserError, build_index, open_index
from vlmo_jax.media.dates import day_taken
from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.store import nearest
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.filters import Filter
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.segments import Segment, Stamp

CHANGED = datetime(2022, 3, 4, 12).timestamp()
ALL_AT_ONCE = {"in": "trip", "after": "2020-05-17", "before": "2022", "kind": "photo"}
CASES = [
    ({"kind": "photo"}, "trip/a.jpg trip/day/b.heic trips/c.png d.jpg"),
    ({"kind": "video"}, "trip/day/b.mov"),
    ({"kind": "page"}, "trip/e.pdf"),
    ({"folder": "trip"}, "trip/a.jpg trip/day/b.heic trip/e.pdf"),
    ({"folder": "./trip/day/"}, "trip/day/b.heic"),
    ({"after": "2020-05-17"}, "trip/day/b.heic trips/c.png d.jpg trip/e.pdf"),
    ({"before": "2020-05-17"}, "trip/a.jpg"),
    ({"after": "2021", "before": "2022-3"}, "trip/e.pdf"),
    ({"folder": "trips", "kind": "page"}, ""),
]


def save_photo(path, seed, taken):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2025:01:01 00:00:00" if taken[0] != "0" else taken
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
    path.parent.mkdir(parents=True, exist_ok=True)
    noise_picture(seed).save(path, exif=exif.tobytes())
    return path


@pytest.fixture(scope="module")
def library(tmp_path_factory, checkpoint):
    folder = tmp_path_factory.mktemp("filtered") / "photos"
    save_photo(folder / "trip/a.jpg", 0, "2020:05:16 23:59:59")
    save_photo(folder / "trip/day/b.heic", 1, "2020:05:17 00:00:00")
    write_video(folder / "trip/day/b.mov", range(25))  # a Live Photo's clip
    (folder / "trips").mkdir()
    noise_picture(2).save(folder / "trips/c.png")
    save_photo(folder / "d.jpg", 3, "0000:00:00 00:00:00")
    write_pdf(folder / "trip/e.pdf", ["a red dog"], created="D:20211231235959+01'00'")
    for file in folder.rglob("*.*"):
        os.utime(file, (CHANGED, CHANGED))
    build_index(folder, folder.with_name("index"), checkpoint)
    return folder


@pytest.fixture(scope="module")
def index(library):
    return open_index(library.with_name("index"))


def names(files, library):
    return sorted(Path(file).relative_to(library).as_posix() for file in files)


@pytest.mark.parametrize(("only", "expected"), CASES)
def test_filters_in_python(library, index, only, expected):
    for hits in (index.search(QUERY, **only), index.search_like(library / "d.jpg", **only)):
        assert names((hit.file for hit in hits), library) == sorted(expected.split())


def test_filters_in_the_terminal(library, vlmo):
    flags = [f"--{name}={value}" for name, value in ALL_AT_ONCE.items()]
    hits = json.loads(vlmo("search", library.with_name("index"), QUERY, "--json", *flags)[1])
    assert names((hit["file"] for hit in hits), library) == ["trip/day/b.heic"]
    _, said = vlmo("search", library.with_name("index"), QUERY, "--before=1999")
    assert said == "No hits pass the filters.\n"


def test_filters_in_the_routes(library):
    from tests.search.test_routes import ask, search

    with serving(library.with_name("index")) as address:
        (hit,) = search(address, q=QUERY, **ALL_AT_ONCE)["hits"]
        assert (hit["name"], hit["taken"]) == ("trip/day/b.heic", "2020-05-17")
        assert len(search(address, like=hit["id"], kind="page")["hits"]) == 1
        uploaded = ask(address, "/api/search?in=trips", (library / "d.jpg").read_bytes())
        assert [hit["name"] for hit in json.loads(uploaded.body)["hits"]] == ["trips/c.png"]
        assert "such as 2024" in search(address, q=QUERY, after="May")["error"]
        about = json.loads(ask(address, "/api/index").body)
        assert (about["folders"], about["documents"]) == (["trip", "trips"], 1)


def test_a_folder_may_be_a_path_and_a_day_a_date(library, index, monkeypatch):
    monkeypatch.chdir(library.parent)
    for folder in (library / "trips", "photos/trips"):
        assert index.search(QUERY, folder=folder) == index.search(QUERY, folder="trips")
    assert index.search(QUERY, folder=library) == index.search(QUERY)
    for day in (date(2020, 5, 17), datetime(2020, 5, 17, 15)):
        assert index.search(QUERY, after=day) == index.search(QUERY, after="2020-05-17")
    monkeypatch.chdir(library / "trips")
    assert index.search(QUERY, folder=".") == index.search(QUERY, folder="trips")


def test_a_folder_is_found_however_its_accents_are_stored(tmp_path):
    store = Store.create(tmp_path, Header("photos", "", "", 2, 1, 10))
    files = [Segment(f"{each}/a.png", Stamp(0, 0), 1) for each in ("Zu\u0308rich", "K\xf6ln")]
    store.add(files, np.eye(2))
    for id, typed in enumerate(["Z\xfcrich", "Ko\u0308ln"], 1):
        assert np.flatnonzero(Finder(store).allowed_by(Filter(typed))).tolist() == [id]


def test_a_mistaken_filter_is_named(index):
    for message, only in [
        ("no file in 'tri'", {"folder": "tri"}),
        ("no file in '/etc'", {"folder": "/etc"}),
        ("one of photo, video, page", {"kind": "pdf"}),
        ("after must be a date", {"after": "17/05/2020"}),
        ("before must be a date", {"before": "2021-02-30"}),
        ("No day is both", {"after": "2021", "before": "2021"}),
    ]:
        with pytest.raises(UserError, match=message):
            index.search(QUERY, **only)


def test_a_video_states_its_day(tmp_path):
    for created, expected in {"2019-07-08T12:00:00Z": date(2019, 7, 8), "": None}.items():
        with av.open(file := tmp_path / "a.mp4", "w") as video:
            video.metadata["creation_time"] = created
            stream = video.add_stream("mpeg4", 10, width=32, height=24)
            video.mux([*stream.encode(av.VideoFrame(32, 24, "yuv420p")), *stream.encode()])
        assert day_taken(file) == expected


@pytest.mark.parametrize(
    "count", [3000, pytest.param(nearest.APPROXIMATE_FROM, marks=pytest.mark.slow)]
)
def test_filters_hold_under_approximate_search(tmp_path, monkeypatch, count):
    """Folders hold a half, a fiftieth and five of the vectors, the last all far from the query."""
    pytest.importorskip("faiss")
    monkeypatch.setattr(nearest, "APPROXIMATE_FROM", count)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(30, 16))[rng.integers(30, size=count)]
    vectors = (vectors + rng.normal(size=(count, 16)) / 2).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    folders = rng.choice(["half", "few", "rest"], count, p=[0.5, 0.02, 0.48])
    folders[np.argsort(vectors @ vectors[0])[:5]] = "far"
    store = Store.create(tmp_path, Header("photos", "", "", 16, 1, 10))
    files = [Segment(f"{each}/{n}.png", Stamp(n, 0), 1) for n, each in enumerate(folders)]
    store.add(files, vectors)
    nearest.refresh_cells(store)
    find = Finder(store)
    assert isinstance(find.nearest, nearest.Approximate)
    for folder in ("half", "few", "far"):
        rows, allowed = np.flatnonzero(folders == folder), find.allowed_by(Filter(folder))
        recalls = []
        for query in vectors[:10]:
            best = set(rows[np.argsort(vectors[rows] @ -query)[:10]])
            found = {match.segment.stamp.size for match in find(query, 10, allowed=allowed)}
            assert len(found) == len(best) and found <= set(rows)
            recalls.append(len(found & best) / len(best))
        assert np.mean(recalls) >= 0.95
