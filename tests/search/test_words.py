"""Words in pictures, and the words of a query that a model cannot read."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.helpers import ROOT, noise_picture, write_video
from tests.search.conftest import LOGIT_SCALE
from vlmo_jax import build_index, open_index
from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.querying.written import QUOTE, Scale
from vlmo_jax.search.store.database import DATABASE, Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.search.store.words import add_words, match_words, query_words

SIGNS = ["Joe's CAFÉ and bar", "Straße 66 bar", "东京 车 站", "pharmacv", 'NEAR OR "x*', "location"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store.create(tmp_path_factory.mktemp("words"), Header("photos", "", "", 1, 1, 10))
    store.add([Segment(f"{n}.png", Stamp(0, 0), 1) for n in range(len(SIGNS))], np.ones((6, 1)))
    for id, text in enumerate(SIGNS, 1):
        add_words(store, id, text)
    return store


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("a cafe, and JOE\u2019S", {1: ("cafe", "JOE\u2019S")}),
        ("strasse 66", {2: ("strasse", "66")}),
        ("车站", {3: ("车站",)}),
        ("站车", {}),
        ("loca-tion", {6: ("loca-tion",)}),
        ("pharmacy", {4: ("pharmacv",)}),
        ("cat and the car", {}),
        ('a "cafe" bar', {1: ("cafe",)}),
        ('\u201ccaf\xe9 AND bar\u201d or "bar 66"', {1: ("caf\xe9 AND bar",)}),
        ('"pharmacy" "and" "x"', {1: ("and",), 5: ("x",)}),
        ('"andbar" "loca tion" "ocation"', {1: ("andbar",), 6: ("loca tion",)}),
        ('"" "?" location', {6: ("location",)}),
        ('near" OR bar*( \0 \udce9 ^ -', {5: ("near",), 1: ("bar",), 2: ("bar",)}),
    ],
)
def test_which_words_match(store, query, expected):
    assert {id: each.words for id, each in match_words(store, query, 6).items()} == expected


def test_a_rare_word_weighs_more_than_a_common_or_a_misread_one(store):
    weights = {id: each.evidence for id, each in match_words(store, "66 bar pharmacy", 6).items()}
    common = math.log(1 + 6 / 2) / math.log(1 + 6)
    assert weights == pytest.approx({1: 6 * common, 2: 4 + 6 * common, 4: 16 * 0.5})


def test_words_weigh_more_together_and_less_in_a_description(store):
    def evidence(query):
        return match_words(store, query, 6)[2].evidence

    assert evidence("strasse 66") > evidence("strasse 66 tram") > evidence("strasse tram")
    assert evidence("strasse tram") > evidence("strasse") > evidence("in a strasse")
    assert evidence("in a strasse") == evidence("strasse dogs")


@pytest.mark.parametrize(
    ("query", "cosines", "expected"),
    [
        ("dog", [0.09, 0.01, 0.03, 0.02, 0.04], "photo page screenshot other sign"),
        ("two or more dogs", [0.09, 0.04, 0.01, 0.0, 0.05], "photo other"),
        ("furstenberg koalas", [0.11, 0.0, 0.01, 0.0, 0.05], "photo sign"),
        ("a flower", [0.07, 0.0, 0.01, 0.0, 0.05], "photo other sign"),
        ("furstenberg espresso", [0.07, 0.0, 0.01, 0.0, 0.06], "sign photo"),
        ("boiler maintenance", [0.06, 0.0, 0.01, 0.0, 0.05], "page photo"),
        ('"dog"', [0.09, 0.01, 0.03, 0.02, 0.04], "page screenshot photo"),
    ],
)
def test_writing_wins_only_where_it_tells_more_than_the_picture(tmp_path, query, cosines, expected):
    """The cosines and the scale are those that SigLIP gives."""
    texts = {
        "photo": "",
        "screenshot": "walk the dog",
        "sign": "more FURSTENBERG lower floor",
        "page": "dog boiler maintenance" + " lorem" * 400,
        "other": "",
    }
    store = Store.create(tmp_path, Header("photos", "", "", 1, 1, 10))
    segments = [Segment(name, Stamp(n, 0), 1) for n, name in enumerate(texts)]
    store.add(
        segments, np.array(cosines)[:, None], dict(zip(segments, texts.values(), strict=True))
    )
    words = match_words(store, query, 1000)
    hits = Finder(store)(np.ones(1, "f4"), 5, words, Scale(0.0085, 0, weak_below=0.05))
    order = " ".join(hit.segment.name for hit in hits)
    assert order.startswith(expected)


def test_a_page_with_the_word_beats_one_that_only_looks_like_it(tmp_path):
    store = Store.create(tmp_path, Header("photos", "", "", 1, 1, 10))
    pages = [Segment("manual.pdf", Stamp(0, 0), 2, page=number) for number in (1, 2)]
    texts = "lorem " * 400, "thermostat" + " lorem" * 400
    store.add(pages, np.array([[0.08], [0.06]]), dict(zip(pages, texts, strict=True)))
    words = match_words(store, "thermostat", 1000)
    hits = Finder(store)(np.ones(1, "f4"), 2, words, Scale(0.0085, 0, weak_below=0.05))
    assert [hit.segment.page for hit in hits] == [2, 1]


def test_a_query_has_each_word_once_and_bare():
    assert query_words('A dog, a "Dog"... (red) joe\'s !?') == ["A", "dog", "red", "joe's"]


def test_ocr_is_added_to_an_index_and_kept_up_to_date(photos, out, signs, vlmo):
    signs |= {30: "red", 31: "blue", 32: "cat"}  # the last is the video's width
    noise_picture(7, (30, 16)).save(photos / "sign.png")
    write_video(photos / "clip.mp4")
    build_index(photos, out)
    index = open_index(out)
    before = {hit.file: hit.score for hit in index.search('"red" "cat"')}
    assert "words were read: 7" in vlmo("index", photos, "--out", out, "--ocr")[1]
    for hit in index.search('"red" "cat"'):
        words = {"sign.png": ("red",), "clip.mp4": ("cat",)}.get(Path(hit.file).name, ())
        bonus = len(words) * (1 + QUOTE / LOGIT_SCALE)
        assert (hit.words, hit.score) == (words, pytest.approx(before[hit.file] + bonus, abs=1e-6))
    assert "sign.png  [reads: red]" in vlmo("search", out, "red")[1]

    noise_picture(7, (31, 16)).save(photos / "sign.png")
    assert build_index(photos, out).ocr_read == 1  # without being asked again
    hits = json.loads(vlmo("search", out, "red blue", "--json")[1])
    assert [hit["words"] for hit in hits if "words" in hit] == [["blue"]]


def test_format_1_is_read_as_it_is_and_upgraded_by_an_update(tmp_path, photos, signs, monkeypatch):
    def version():
        with closing(sqlite3.connect(index / DATABASE)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    index = shutil.copytree(ROOT / "tests/stored/index_1", tmp_path / "index")
    store, export = Store(index), ROOT / "tests/stored/format_1/export"
    known, ((_, vectors),) = store.files(), store.blocks()
    assert version() == 1 and Store(index).counts() == (len(known), 0, 0)

    # The files themselves were not kept, so others stand in for them, under the same stamps.
    folder = tmp_path / "signs"
    folder.mkdir()
    for name in [*known, "new.png"]:
        noise_picture(0, (30, 16)).save(folder / name)
    stamps = {name: each.stamp for name, each in known.items()} | {"new.png": Stamp(1, 1)}
    monkeypatch.setattr(Stamp, "of", lambda path: stamps[path.name])
    monkeypatch.setattr("vlmo_jax.inference.runner.recognise", lambda image: ())
    monkeypatch.chdir(folder)  # the index names "photos", which is not here
    signs[30] = "cafe"
    done = build_index(folder, index, export, ocr=True)
    assert (done.unchanged, done.embedded, done.ocr_read) == (len(known), 1, len(known) + 1)
    assert version() == 4 and len(match_words(Store(index), "cafe", 5)) == len(known) + 1
    np.testing.assert_array_equal(next(Store(index).blocks())[1][:-1], vectors)


@pytest.mark.slow
def test_real_ocr_finds_a_sign(tmp_path, photos, checkpoint):
    pytest.importorskip("rapidocr")
    sign = Image.new("RGB", (480, 200), "white")
    ImageDraw.Draw(sign).text((30, 60), "Corner Bakery", "black", ImageFont.load_default(56))
    sign.save(photos / "sign.png")
    build_index(photos, tmp_path / "index", checkpoint, ocr=True)
    hits = open_index(tmp_path / "index").search("the bakery")
    assert {Path(hit.file).name: hit.words for hit in hits if hit.words} == {
        "sign.png": ("bakery",)
    }


def test_what_the_model_cannot_read_is_said(album, vlmo, capsys):
    assert "warning" not in vlmo("search", album.out, "a red dog")[1]
    assert "warning: The model cannot read" in vlmo("search", album.out, "一只狗")[1]
    open_index(album.out).search("a red dog " * 3)
    assert "warning: The model reads only the first 7 tokens" in capsys.readouterr().err
