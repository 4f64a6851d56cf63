"""The page as a user meets it, in headless Chromium. `make test-page` runs these."""

import base64
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests.helpers import noise_picture, write_video
from tests.search.conftest import AWKWARD_NAMES, TOKEN, serving
from tests.search.documents import write_pdf
from vlmo_jax.search.querying.strength import WEAK_BELOW
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.wording import printable

pytestmark = [pytest.mark.slow, pytest.mark.browser]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PATIENCE = 120_000  # milliseconds, for a busy machine
QUERY, OTHER_QUERY = "a red dog", "a blue cat"
SCREENSHOT = "Screenshot 2024-05-01 at 9.41.07\u202fAM.png"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    from playwright import sync_api

    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, "Install Chromium, or name a browser in $CHROMIUM."
    sync_api.expect.set_options(timeout=PATIENCE)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


def expect(what):
    from playwright import sync_api

    return sync_api.expect(what)


@pytest.fixture
def page(browser):
    """A tab that must end with no script error, and with no request to another site."""
    context, errors, asked = browser.new_context(), [], []
    context.set_default_timeout(PATIENCE)
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: asked.append(request.url))
    yield context.new_page()
    context.close()
    assert not errors
    assert all(re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url) for url in asked)


@pytest.fixture(scope="module")
def library(tmp_path_factory, checkpoint):
    """33 hits: photos in several formats, a Live Photo, a video of two segments, and a GIF."""
    folder = tmp_path_factory.mktemp("library") / "photos"
    write_video(folder / "long.avi", range(0, 201, 10))
    write_video(folder / "live.mov", range(25))
    names = [*AWKWARD_NAMES, SCREENSHOT, "live.heic", "scan.tiff", *(f"{n}.jpg" for n in range(22))]
    for seed, name in enumerate(names):
        noise_picture(seed, (40 + 2 * seed, 30)).save(folder / name)  # its width tells which it is
    frames = [noise_picture(seed) for seed in (50, 51, 52)]
    frames[0].save(folder / "short.gif", save_all=True, append_images=frames[1:], duration=100)
    vlmo_jax.build_index(folder, folder.with_name("index"), checkpoint)
    return folder


@pytest.fixture(scope="module")
def index(library):
    return vlmo_jax.open_index(library.with_name("index"))


@pytest.fixture(scope="module")
def address(library):
    with serving(library.with_name("index")) as address:
        yield address


def ask(page, words):
    page.get_by_role("searchbox").fill(words)
    page.get_by_role("button", name="Search", exact=True).click()


def shows(page, hits):
    """Each hit's name is there, as text, under its own picture."""
    names = [printable(Path(hit.file).name) for hit in hits]
    expect(page.locator(".tile .name")).to_have_text(names)
    expect(page.locator(".tile img:not(.map)")).to_have_count(len(hits))
    widths = page.locator(".tile img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert widths == [hit.picture().width for hit in hits]


def tile(page, text):
    return page.locator(".tile", has_text=text)


def test_the_first_screen_says_what_is_indexed_and_what_to_ask(page, address, library):
    page.goto(f"{address}/?token={TOKEN}")
    expect(page.locator("#library")).to_have_text(f"30 photos and 3 videos in {library}")
    ask(page, " ")
    expect(page.get_by_role("alert")).to_contain_text("Type some words first")
    page.get_by_role("link", name="a dog on the beach").click()
    expect(page.locator(".tile")).to_have_count(24)
    expect(page.locator("#welcome")).to_be_hidden()


def test_the_token_leaves_the_address_for_a_cookie(page, address, index):
    assert page.goto(f"{address}/?q={QUERY}").status == 403
    page.goto(f"{address}/?token={TOKEN}")
    expect(page).to_have_url(f"{address}/")
    page.goto(f"{address}/?q={QUERY}")
    shows(page, index.search(QUERY, 24))


def test_the_page_works_without_cookies_as_in_a_notebook(page, address, index):
    page.goto(f"{address}/{TOKEN}/")
    ask(page, QUERY)
    shows(page, index.search(QUERY, 24))
    assert not page.context.cookies()


def test_the_address_holds_the_search(page, address, index):
    page.goto(f"{address}/?token={TOKEN}")
    ask(page, QUERY)
    shows(page, index.search(QUERY, 24))
    page.get_by_role("button", name="Show more").click()
    shows(page, hits := index.search(QUERY, 48))
    assert len(hits) == 33 and page.title() == f"{QUERY} · vlmo search"
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    assert SCREENSHOT in page.locator(".tile .name").all_text_contents()
    expect(tile(page, "short.gif")).to_contain_text("0:00.0 to 0:00.3")
    expect(page.locator(".tile").first).to_contain_text(f"Similarity {hits[0].score:.3f}")
    page.reload()
    shows(page, hits)
    ask(page, OTHER_QUERY)
    shows(page, index.search(OTHER_QUERY, 24))
    page.go_back()
    shows(page, hits)
    expect(page.get_by_role("searchbox")).to_have_value(QUERY)


def test_a_new_search_never_shows_the_last_ones_pictures(page, address, index):
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    shows(page, index.search(QUERY, 24))
    held = []
    page.route("**/thumbnail", lambda route: held.append(route))  # as slow as large photos are
    ask(page, OTHER_QUERY)
    expect(page.locator(".tile .frame.working")).to_have_count(24)
    assert page.locator(".tile img").count() == 0


def test_reranking_with_a_vlmo(page, address, index):
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    page.get_by_label("Re-rank").check()
    hits = index.search(QUERY, 24, rerank=48)
    assert [hit.file for hit in hits] != [hit.file for hit in index.search(QUERY, 24)]
    shows(page, hits)
    page.reload()
    expect(page.locator(".tile").first).to_contain_text(f"Score {hits[0].score:.3f}")
    expect(page.get_by_label("Re-rank")).to_be_checked()


GIVE = """([kind, content]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(atob(content), each => each.charCodeAt(0))], "given"));
    document.body.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data, bubbles: true})
        : new ClipboardEvent(kind, {clipboardData: data, bubbles: true}));
}"""


def test_search_by_example(page, address, library, index):
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    second = index.search(QUERY)[1]
    page.get_by_role("button", name="More like this").nth(1).click()
    expect(page.locator(".tile").first).to_contain_text("Similarity 1.000")
    expect(page.locator(".tile").first).to_contain_text(printable(Path(second.file).name))
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by picture").click()
    chooser.value.set_files(library / "live.heic")
    shows(page, index.search_like(library / "live.heic", 24))
    for kind, file in {"drop": library / "3.jpg", "paste": library / "scan.tiff"}.items():
        page.evaluate(GIVE, [kind, base64.b64encode(file.read_bytes()).decode()])
        shows(page, hits := index.search_like(file, 24))
    page.get_by_role("button", name="Back to words").click()
    shows(page, index.search(QUERY, 24))
    page.go_back()
    page.reload()
    shows(page, hits)
    expect(page.get_by_alt_text("The example")).to_be_visible()
    notes = {"name": "<b>notes.txt", "mimeType": "text/plain", "buffer": b"milk, eggs"}
    page.locator("#upload").set_input_files(notes)
    expect(page.get_by_role("alert")).to_contain_text("<b>notes.txt. Cannot read the picture")


def test_a_picture_opens_large_with_next_and_previous(page, address, index):
    def is_open(hit):
        expect(viewer.locator("#about bdi").first).to_have_text(printable(Path(hit.file).name))
        width = "naturalWidth" if hit.start is None else "videoWidth"
        expect(viewer.locator("img, video")).to_have_js_property(width, hit.picture().width)

    viewer, hits = page.get_by_role("dialog"), index.search(QUERY, 48)
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    page.locator(".frame").first.click()
    expect(viewer.get_by_role("button", name="Previous")).to_be_disabled()
    for hit in hits:  # through every format, and on into the second page
        is_open(hit)
        page.keyboard.press("ArrowRight")
    viewer.get_by_role("button", name="Previous").click()
    is_open(hits[-2])
    page.reload()
    is_open(hits[-2])
    page.keyboard.press("Escape")
    expect(viewer).to_be_hidden()
    assert "view=" not in page.url


def test_a_clip_plays_and_seeks(page, address):
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}&n=48")
    with page.expect_response("**/clip.*") as response:
        tile(page, "0:10 to 0:20").locator(".frame").click()
    assert response.value.status == 206
    video = page.locator("video")
    page.wait_for_function("each => each.currentTime > 0", arg=video.element_handle())
    video.evaluate("each => each.pause()")
    assert video.evaluate("each => each.duration") == pytest.approx(10, abs=0.6)
    box = video.bounding_box()
    video.click(position={"x": 0.75 * box["width"], "y": box["height"] - 22})  # on its timeline
    page.wait_for_function("each => !each.seeking", arg=video.element_handle())
    assert video.evaluate("each => each.currentTime / each.duration") == pytest.approx(
        0.75, abs=0.05
    )

    page.get_by_role("button", name="Close").click()
    tile(page, "live.heic").locator(".frame").click()
    expect(page.get_by_role("dialog")).to_contain_text("Also: live.mov")
    page.get_by_role("button", name="Play Live Photo").click()
    page.wait_for_function("each => each.currentTime > 0", arg=video.element_handle())


def test_maps_show_their_work_and_give_way_to_a_search(page, address, index, monkeypatch):
    from vlmo_jax.search.web import previews

    page.goto(f"{address}/?token={TOKEN}&q=A dog, a <i>red</i> DOG!")
    expect(page.locator("#map-words label")).to_have_text(["no map", "A", "dog", "<i>red</i>"])
    page.get_by_label("dog", exact=True).check()
    expect(page.locator(".tile img.map")).to_have_count(24)
    expect(page.locator("#legend")).to_be_visible()

    heat, started, release = previews.heat, [], threading.Event()

    def slow_heat(*arguments):
        started.append(1)
        release.wait(PATIENCE / 1000)
        return heat(*arguments)

    monkeypatch.setattr(previews, "heat", slow_heat)
    try:
        page.get_by_label("A", exact=True).check()
        expect(page.locator("#status")).to_contain_text("Drawing maps, 24 to go")
        assert page.locator(".tile img.map").count() == 0
        ask(page, OTHER_QUERY)
        shows(page, index.search(OTHER_QUERY, 24))  # while a map is still being drawn
    finally:
        release.set()
    assert len(started) <= 1


def test_weak_hits_and_unread_words_are_marked(page, address, library, index, monkeypatch):
    fingerprint = Store(library.with_name("index")).header.fingerprint
    monkeypatch.setitem(WEAK_BELOW, fingerprint, index.search(QUERY)[4].score)
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    expect(page.get_by_text("Weak match", exact=True)).to_have_count(24 - 5)
    expect(page.locator("#notices")).to_be_empty()
    monkeypatch.setitem(WEAK_BELOW, fingerprint, 1)
    ask(page, OTHER_QUERY)
    expect(page.locator("#notices")).to_contain_text("Nothing matches well")
    ask(page, f"{QUERY} {OTHER_QUERY}")
    expect(page.locator("#notices")).to_contain_text("The end of this one was left out")
    ask(page, "一只狗")
    expect(page.locator("#notices")).to_contain_text("cannot read most of this query")


def test_back_to_words_leads_to_the_grid_of_the_last_words(page, address, index):
    def more_like(place):
        place.get_by_role("button", name="More like this").first.click()
        expect(page.locator(".tile").first).to_contain_text("Similarity 1.000")

    def back_to_words():
        page.get_by_role("button", name="Back to words").click()
        shows(page, index.search(QUERY, 24))
        expect(viewer).to_be_hidden()

    viewer = page.get_by_role("dialog")
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    more_like(page.locator(".tile").nth(2))
    page.reload()
    back_to_words()

    page.locator(".frame").first.click()
    more_like(viewer)
    page.go_back()
    viewer.get_by_role("button", name="Close").click()
    more_like(page.locator(".tile").nth(1))
    more_like(page.locator(".tile").nth(1))
    back_to_words()


def test_the_hit_that_was_left_comes_back_into_view(page, address):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    page.locator(".frame").nth(23).click()
    for place in (25, 26):  # on into the second page
        page.keyboard.press("ArrowRight")
        expect(page.locator("#place")).to_contain_text(f"{place} of")
    page.keyboard.press("Escape")
    expect(page.locator(".frame").nth(25)).to_be_in_viewport()
    expect(page.locator(".frame").nth(25)).to_be_focused()
    for go_back in (page.go_back, page.get_by_role("button", name="Back to words").click):
        page.get_by_role("button", name="More like this").nth(30).click()
        expect(page.locator("#example")).to_be_in_viewport()
        go_back()
        expect(page.locator(".frame").nth(30)).to_be_in_viewport()


def test_the_viewer_shows_the_chosen_map_and_any_message(page, address):
    viewer = page.get_by_role("dialog")
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}&kind=video&map=dog")
    with page.expect_response("**/map?word=dog&size=large"):
        page.locator(".frame").first.click()
    expect(viewer.locator("img")).to_be_visible()
    page.evaluate(GIVE, ["drop", base64.b64encode(b"milk, eggs").decode()])
    expect(viewer.get_by_role("alert")).to_contain_text("Cannot read the picture")
    expect(viewer.get_by_role("alert")).to_be_in_viewport()
    viewer.get_by_role("button", name="Play", exact=True).click()
    expect(viewer.locator("video")).to_be_visible()


def test_filters_hold_for_words_and_for_examples(page, address, index):
    page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Kind").select_option("video")
    page.get_by_role("button", name="Apply").click()
    shows(page, index.search(QUERY, 24, kind="video"))
    page.get_by_role("button", name="More like this").first.click()
    page.reload()
    expect(page.get_by_label("Kind")).to_have_value("video")
    expect(page.locator(".tile")).to_have_count(4)
    page.get_by_label("Taken before").fill("2001-02-03")
    ask(page, OTHER_QUERY)
    expect(page.locator("#status")).to_have_text("No hits pass the filters.")
    page.get_by_label("Folder").fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no file in 'nowhere'")
    page.get_by_role("button", name="Clear").click()
    shows(page, index.search(OTHER_QUERY, 24))
    page.goto(f"{address}/?q={QUERY}&before=2001")
    expect(page.get_by_label("Taken before")).to_have_value("2001-01-01")


def test_a_page_is_named_and_opens_at_itself(page, photos, out):
    write_pdf(photos / "my letter #1.pdf", ["Dear tenant", "the boiler"])
    vlmo_jax.build_index(photos, out)
    with serving(out) as address:
        page.goto(f"{address}/?token={TOKEN}&q=boiler&kind=page")
        expect(page.locator("#library")).to_contain_text("5 photos, 0 videos and 1 document in")
        expect(tile(page, "page 2").locator("mark")).to_have_text("boiler")
        tile(page, "page 2").locator(".frame").click()
        expect(page.get_by_role("dialog").locator("img")).to_have_js_property("naturalHeight", 2048)
        link = page.get_by_role("link", name="Open the original").get_attribute("href")
        assert link.endswith("/my%20letter%20%231.pdf#page=2")
        kind = page.evaluate("async link => (await fetch(link)).headers.get('content-type')", link)
        assert kind == "application/pdf"


def test_a_deleted_photo_gives_way_to_its_copy(page, photos, out):
    shutil.copy2(photos / "0.png", photos / "copy.png")
    vlmo_jax.build_index(photos, out)
    with serving(out) as address:
        page.goto(f"{address}/?token={TOKEN}&q={QUERY}")
        shown = tile(page, "2 files").locator(".name").text_content()
        (photos / shown).unlink()
        page.reload()
        (other,) = {"0.png", "copy.png"} - {shown}
        expect(tile(page, other).locator("img")).to_be_visible()
        expect(tile(page, "2 files")).to_have_count(0)

        (photos / other).unlink()
        tile(page, other).locator(".frame").click()
        expect(page.get_by_role("dialog")).to_contain_text("Run vlmo index again")
        expect(page.get_by_role("link", name="Open the original")).to_be_hidden()
        page.reload()
        expect(page.locator(".tile code")).to_have_text("vlmo index")


def test_a_video_that_went_after_the_search_says_so(page, photos, out):
    video = write_video(photos / "long.avi", range(0, 101, 10))
    vlmo_jax.build_index(photos, out)
    with serving(out) as address:
        page.goto(f"{address}/?token={TOKEN}&q={QUERY}&kind=video")
        expect(page.locator(".tile img")).to_be_visible()
        video.unlink()
        page.locator(".frame").click()
        expect(page.get_by_role("dialog")).to_contain_text("moved or deleted")
        expect(page.get_by_role("link", name="Open the original")).to_be_hidden()


def test_long_words_and_names_are_shortened(page, photos, out):
    (photos / "0.png").rename(photos / (name := f"{'n' * 212}_042.png"))
    vlmo_jax.build_index(photos, out)
    page.set_viewport_size(PHONE)
    with serving(out) as address:
        page.goto(f"{address}/?token={TOKEN}&q={'x' * 5000}")
        shown = tile(page, "_042.png")
        expect(shown.locator("bdi")).to_have_attribute("title", name)
        assert shown.locator(".name").bounding_box()["height"] < 80
        assert page.locator("#maps").bounding_box()["height"] < 120 and len(page.title()) < 80
        assert shown.get_by_role("button", name="More like this").bounding_box()["height"] >= 44


def test_many_tabs_all_work(page, address, index):
    tabs = [page.context.new_page() for _ in range(8)]
    for tab in tabs:
        tab.goto(f"{address}/?token={TOKEN}&q={QUERY}", wait_until="commit")
    hits = index.search(QUERY, 24)
    for tab in tabs:
        shows(tab, hits)
    ask(tabs[0], OTHER_QUERY)
    shows(tabs[0], index.search(OTHER_QUERY, 24))


def test_a_phone_needs_no_sideways_scrolling(page, address):
    page.set_viewport_size(PHONE)
    page.goto(f"{address}/?token={TOKEN}&q={QUERY} {'x' * 80}&n=48")
    expect(page.locator(".tile img")).to_have_count(33)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    tile(page, "live.heic").locator(".frame").click()
    for button in page.get_by_role("dialog").get_by_role("button").all():
        expect(button).to_be_in_viewport(ratio=1)


def test_the_page_follows_the_files(page, tmp_path, photos, out, checkpoint, signs):
    with serving(out) as address:
        (photos / "0.png").unlink()
        noise_picture(9, (30, 16)).save(photos / "1.png")
        for extra in ("", "&rerank=1"):
            page.goto(f"{address}/?token={TOKEN}&q={QUERY}{extra}")
            expect(tile(page, "0.png")).to_contain_text("moved or deleted after it was indexed")
            expect(tile(page, "1.png")).to_contain_text("edited after it was indexed")
            expect(page.locator(".tile img")).to_have_count(3)
        page.get_by_label("Re-rank").uncheck()

        moved = photos.rename(tmp_path / "moved")
        for _ in range(2):  # the second run forgets what the move did not bring
            vlmo_jax.build_index(moved, out)
        ask(page, QUERY)
        shows(page, vlmo_jax.open_index(out).search(QUERY))
        expect(page.locator("#library")).to_have_text(f"4 photos and 0 videos in {moved}")

        shutil.rmtree(out)
        Image.fromarray(np.zeros((16, 50, 3), "u1")).save(moved / "0.png")
        signs[30] = "Red Dog Saloon"
        vlmo_jax.build_index(moved, out, checkpoint, ocr=True)
        ask(page, QUERY)
        shows(page, vlmo_jax.open_index(out).search(QUERY))
        expect(tile(page, "1.png").locator("mark")).to_have_text(["red", "dog"])
    ask(page, QUERY)
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")


def test_the_command_serves_until_ctrl_c(page, library, index):
    command = [Path(sys.executable).with_name("vlmo"), "serve", "index", "--port=0"]
    options = {"cwd": library.parent, "stdout": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, **options) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]
            page.goto(f"{address}&q={QUERY}")
            shows(page, index.search(QUERY, 24))
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 130
        finally:
            server.kill()
