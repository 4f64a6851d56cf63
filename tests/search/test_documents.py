"""Pages of PDFs and TIFFs, and tiles of very long pictures."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFont

from tests.helpers import noise_picture
from tests.search.conftest import as_format_2, as_format_3
from tests.search.documents import LOCK, write_pdf
from vlmo_jax import UserError, build_index, open_index
from vlmo_jax.media import documents, ocr
from vlmo_jax.media.tiles import MAX_TILES, Tile, tiles_of
from vlmo_jax.media.typesetting import as_typed
from vlmo_jax.search.indexing import writer
from vlmo_jax.search.querying.finder import Finder
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.search.store.words import WordMatch

LETTER = (
    "Your invoice for the quarterly main-\ntenance of the boiler\nis enclosed with this letter,"
)
LETTER += "\nand is due within thirty days."


def write_tiff(path, count):
    pages = [noise_picture(20 + number, (30 + number, 20)) for number in range(count)]
    pages[0].save(path, save_all=True, append_images=pages[1:])
    return pages


def words_by_page(index, query):
    return {hit.page: hit.words for hit in open_index(index).search(query, 100) if hit.words}


def test_each_page_is_a_hit_and_a_text_layer_needs_no_ocr(photos, out, vlmo):
    pdf = write_pdf(photos / "letter.PDF", ["Dear tenant", LETTER, ""])
    pages = write_tiff(photos / "fax.tif", 3)
    assert build_index(photos, out).vectors == 5 + 3 + 3
    assert words_by_page(out, "maintenance") == {2: ("maintenance",)}
    assert "letter.PDF  page 1  [reads: tenant]" in vlmo("search", out, "tenant", "--top=11")[1]

    index = open_index(out)
    best = index.search_like(pages[2])[0]
    assert (Path(best.file).name, best.page) == ("fax.tif", 3)
    assert best.score == pytest.approx(1, abs=1e-5)
    np.testing.assert_array_equal(best.picture(), pages[2])
    shades = {
        hit.page: hit.picture().getpixel((10, 2000))
        for hit in index.search("red", 100)
        if hit.file == str(pdf)
    }
    assert shades == {1: (255,) * 3, 2: (191,) * 3, 3: (143,) * 3}
    hits = json.loads(vlmo("search", out, "red", "--kind=page", "--json")[1])
    assert sorted(hit["page"] for hit in hits) == [1, 1, 2, 2, 3, 3]


def test_a_page_has_the_words_that_it_shows(tmp_path):
    def words(text, **options):
        return documents.page_text(write_pdf(tmp_path / "a.pdf", [text], **options), 1).split()

    assert words("on the\non time", is_turned=True) == ["on", "the", "on", "time"]
    assert words("of Jean-\nBaptiste") == ["of", "Jean-Baptiste"]
    assert words("Name:", field="Quentin", size=(600, 1000)) == ["Name:", "Quentin"]
    assert words("shown" + "\n" * 50 + "cropped") == ["shown"]


@pytest.mark.parametrize(
    ("typeset", "typed"),
    [
        ("main\u2010\r\ntenance, main\xad\r\ntenance", "maintenance, maintenance"),
        ("MAIN- \r\nTENANCE 2024-\r\n05 a -\r\nb", "MAINTENANCE 2024-\r\n05 a -\r\nb"),
        ("S\xa8orensson, Garc\xb4\u0131a, tr`es", "Sorensson, Garcia, tres"),
        ("John\xb4s `apple'", "John\xb4s `apple'"),
        ("\x1cnal o\x1ece", "final office"),
    ],
)
def test_typesetting_is_undone(typeset, typed):
    assert as_typed(typeset) == typed


@pytest.mark.parametrize("ocr_from_the_start", [True, False])
def test_ocr_reads_the_pages_that_have_little_or_no_text(photos, out, signs, ocr_from_the_start):
    write_pdf(photos / "letter.pdf", ["Scanned by Scanomat", LETTER, ""], size=(600, 800))
    signs[documents.PAGE_SIDE] = "receipt"
    build_index(photos, out, ocr=ocr_from_the_start)
    build_index(photos, out, ocr=True)
    expected = {1: ("scanomat", "receipt"), 2: ("boiler",), 3: ("receipt",)}
    assert words_by_page(out, "scanomat boiler receipt") == expected
    assert build_index(photos, out).ocr_read == 0


def test_a_locked_or_broken_document_is_listed_with_its_cause(photos, out, monkeypatch):
    monkeypatch.setattr(documents, "MAX_PAGES", 3)
    write_pdf(photos / "locked.pdf", ["a"], trailer=LOCK)
    write_pdf(photos / "long.pdf", ["a"] * 4)
    write_tiff(photos / "long.tif", 4)
    whole = write_pdf(photos / "cut.pdf", [LETTER]).read_bytes()
    (photos / "cut.pdf").write_bytes(whole[:40])
    (photos / "empty.pdf").touch()
    (photos / "login.pdf").write_text("<html>Please log in</html>")
    done = build_index(photos, out)
    assert done.vectors == 5 and done.unreadable == {
        **dict.fromkeys(["cut.pdf", "empty.pdf", "login.pdf"], "It is damaged, or is no PDF."),
        "locked.pdf": "It is locked with a password.",
        **dict.fromkeys(
            ["long.pdf", "long.tif"], "The document has over 3 pages. Split it into parts."
        ),
    }


def test_a_tiff_that_is_cut_short_is_listed_and_keeps_its_first_pages(photos, out):
    write_tiff(file := photos / "fax.tif", 4)
    with tifffile.TiffFile(file) as tiff:
        third = tiff.pages[2].offset
    file.write_bytes(file.read_bytes()[:third])
    done = build_index(photos, out)
    assert done.unreadable == {"fax.tif": "It is cut short. It is indexed up to page 2."}
    assert done.vectors == 5 + 2


def test_a_document_goes_on_from_the_page_at_which_it_stopped(photos, out, monkeypatch):
    write_pdf(photos / "book.pdf", ["one", "two", "three"])
    text, asked = writer.page_text, []

    def fail_once(file, page):
        asked.append(page)
        if page == 2 and asked.count(2) == 1:
            raise UserError("The disk hiccuped.")
        return text(file, page)

    monkeypatch.setattr(writer, "page_text", fail_once)
    assert build_index(photos, out).vectors == 6
    assert build_index(photos, out).vectors == 8 and asked.count(1) == 1
    assert words_by_page(out, "one three") == {1: ("one",), 3: ("three",)}


def test_a_huge_page_is_drawn_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_PAGE_PIXELS", 100_000)
    page = documents.open_page(write_pdf(tmp_path / "strip.pdf", ["a"], size=(100, 14_400)), 1)
    assert page.width * page.height == pytest.approx(100_000, rel=0.05)


def test_a_tiffs_smaller_copies_are_no_pages(tmp_path):
    pixels = np.asarray(noise_picture(0, (32, 32)))
    with tifffile.TiffWriter(file := tmp_path / "map.tif") as tiff:
        tiff.write(pixels)
        tiff.write(pixels[::2, ::2], subfiletype=1)
    assert documents.count_pages(file) == 0
    tifffile.imwrite(file, pixels[:8], append="force")
    assert documents.count_pages(file) == 2 and documents.open_page(file, 2).size == (32, 8)


def test_tiles_cover_a_long_picture_and_overlap():
    assert not tiles_of(1170, 2532) and not tiles_of(728, 90)
    for short, aspect in np.random.default_rng(0).uniform((400, 3), (3000, 200), (100, 2)):
        tiles = tiles_of(int(short), int(short * aspect) + 1)
        assert 2 <= len(tiles) <= MAX_TILES and tiles[0].start == 0
        assert tiles[-1].end == pytest.approx(1)
        overlaps = [(one.end - other.start) * aspect for one, other in pairwise(tiles)]
        assert overlaps == pytest.approx([0.25] * len(overlaps), rel=0.01)


@pytest.mark.parametrize("size", [(200, 1200), (1200, 200)])
def test_a_long_picture_is_one_hit_at_its_best_tile(photos, out, size):
    long = noise_picture(7, (size[0] // 20, size[1] // 20)).resize(size)
    long.save(photos / "long.png")
    assert build_index(photos, out).vectors == 5 + 1 + 5
    index, tile = open_index(out), tiles_of(*size)[3]
    hits = index.search_like(tile.cut(long))
    assert len(hits) == 6 and (Path(hits[0].file).name, hits[0].tile) == ("long.png", tile)
    assert sorted(hits[0].picture().size) == [200, 280]
    assert index.search_like(long)[0].tile is None


def test_a_word_is_shown_in_its_tile_though_the_whole_is_nearer(tmp_path):
    store = Store.create(tmp_path, Header("photos", "", "", 3, 1, 10))
    parts = [Segment("a.png", Stamp(0, 0), 3, tile=t) for t in (None, Tile(0, 0.6), Tile(0.4, 1))]
    store.add(parts, vectors := np.eye(3, dtype="f4"))
    words = dict.fromkeys([1, 3], WordMatch(("voucher",), is_quoted=True))
    assert [match.segment for match in Finder(store)(vectors[0], 5, words)] == [parts[2]]


@pytest.mark.parametrize("is_tall", [True, False])
def test_ocr_reads_each_word_of_a_long_picture_once_and_in_its_place(monkeypatch, is_tall):
    """The words are bright lines, which a stand-in for the engine reads as their brightness."""
    pixels, rows = np.zeros((6000, 200), "u1"), np.arange(1, 250) * 24
    pixels[rows] = np.arange(1, 250)[:, None]

    def lines(image, _=0):
        column = np.asarray(image)[:, 0] if is_tall else np.asarray(image)[0]
        assert len(column) <= 300
        for row in np.flatnonzero(column):
            start, end = row / len(column), (row + 1) / len(column)
            yield [
                ocr.Word(str(column[row]), (0, start, 1, end) if is_tall else (start, 0, end, 1))
            ]

    monkeypatch.setattr(ocr, "_lines", lines)
    words = ocr.recognise(Image.fromarray(pixels if is_tall else pixels.T))
    assert [word.text for word in words] == [str(number) for number in range(1, 250)]
    np.testing.assert_allclose([6000 * word.box[is_tall] for word in words], rows, atol=1)


@pytest.mark.parametrize("as_older", [as_format_2, as_format_3])
def test_an_older_index_gains_pages_and_tiles(photos, out, as_older, monkeypatch):
    write_tiff(photos / "fax.tif", 3)
    noise_picture(7, (200, 1200)).save(photos / "long.png")
    with monkeypatch.context() as patch:
        patch.setattr("vlmo_jax.search.indexing.splitting.count_pages", lambda _: 0)
        patch.setattr("vlmo_jax.search.indexing.splitting.tiles_of", lambda *_: [])
        build_index(photos, out)
    as_older(out)
    index = open_index(out)
    assert len(index.search("red", 100, kind="photo")) == 7 and not index.search("red", kind="page")
    with pytest.raises(UserError, match="stored no dates"):
        index.search("red", after="2000")
    done = build_index(photos, out)
    assert (done.embedded, done.unchanged, done.vectors) == (2, 5, 5 + 3 + 6)
    assert len(index.search("red", 100, after="2000")) == 5 + 3 + 1
    assert build_index(photos, out).embedded == 0


@pytest.mark.slow
def test_real_ocr_reads_a_scrolled_screenshot(tmp_path, photos, checkpoint):
    pytest.importorskip("rapidocr")
    screen, font = Image.new("RGB", (900, 4400), "white"), ImageFont.load_default(22)
    lines = dict.fromkeys(range(300, 4200, 400), "See you on Sunday")
    for top, line in (lines | {100: "bakery", 2190: "lemons", 4300: "voucher"}).items():
        ImageDraw.Draw(screen).text((60, top), line, "black", font)
    (folder := tmp_path / "screens").mkdir()
    screen.save(folder / "long.png")
    build_index(folder, tmp_path / "index", checkpoint, ocr=True)
    index = open_index(tmp_path / "index")
    assert index.search("bakery lemons voucher")[0].words == ("bakery", "lemons", "voucher")
    assert index.search('"voucher"')[0].words == ("voucher",)
