"""`vlmo serve` as a user meets it: a process of its own, and headless Chromium."""

import http.client
import importlib.util
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import vlmo_jax
from tests.helpers import noise_picture
from tests.search.conftest import AWKWARD_NAMES
from vlmo_jax.search.wording import printable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("gradio"), reason="gradio is not installed"),
]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
LOADED = "[...document.querySelectorAll('.hits img')].every(each => each.naturalWidth > 0)"


@pytest.fixture(scope="module")
def served(tmp_path_factory, album, checkpoint):
    """The page's address, and the server's working folder, which holds `photos` and `index`."""
    root = tmp_path_factory.mktemp("served")
    shutil.copytree(album.folder, root / "photos")
    vlmo_jax.build_index(root / "photos", root / "index", checkpoint)
    command = [Path(sys.executable).with_name("vlmo"), "serve", "index", "--port=0"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0], root
        finally:
            server.send_signal(signal.SIGINT)
            server.wait(60)


def get(address, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_the_page_searches_plays_and_maps_with_names_as_text(served):
    api, chromium = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    (address, root), query = served, "<i>red</i> 犬 dog"
    index = vlmo_jax.open_index(root / "index")

    def shows(hits):
        names = [printable(str(Path(hit.file).relative_to(root / "photos"))) for hit in hits]
        api.expect(page.locator(".hits a")).to_have_text(names, timeout=60_000)
        api.expect(page.locator(".hits b")).to_have_text([f"{hit.score:.3f}" for hit in hits])

    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.set_default_timeout(120_000)
        answered = []
        page.on("response", lambda response: answered.append(response.url))
        # Nothing is let out, even if the page were to ask.
        page.route(lambda url: not url.startswith(address), lambda route: route.fulfill(body=""))
        page.goto(address)
        page.get_by_label("Search").fill(query)
        page.keyboard.press("Enter")
        shows(index.search(query))
        page.wait_for_function(LOADED)
        assert page.locator(".hits img").count() == len(AWKWARD_NAMES)
        assert page.title() == "vlmo search"

        video = page.locator("figure", has_text="0:10 to 0:20").locator("video")
        video.evaluate("each => { each.muted = true; return each.play() }")
        page.wait_for_function("each => each.currentTime > 0.2", arg=video.element_handle())
        assert video.evaluate("each => each.duration") == pytest.approx(10, abs=0.5)

        page.get_by_label("<i>red</i>", exact=True).check()
        api.expect(page.locator(".hits img[src*='map?word=%3Ci%3Ered']")).to_have_count(8)
        page.wait_for_function(LOADED)
        page.get_by_label("Re-rank").check()
        shows(index.search(query, rerank=48))

        page.get_by_label("Search").fill(" ")
        page.get_by_label("Search").press("Enter")
        api.expect(page.get_by_role("alert")).to_contain_text("must be some words")
        assert [url for url in answered if not url.startswith((address, "data:", "blob:"))] == []


def test_a_map_depends_on_its_word(served):
    red, blue = (get(served[0], f"/hits/1/map?word={word}") for word in ("red", "blue"))
    assert red[0] == blue[0] == 200 and red[1] != blue[1]


def test_no_file_outside_the_index_is_served(served):
    address, root = served
    first = root / "photos" / min(AWKWARD_NAMES)
    assert get(address, "/hits/1/file") == (200, first.read_bytes())
    noise_picture(9).save(private := root / "private.png")
    shutil.copy(private, root / "photos" / "added.png")
    for path in [
        f"/gradio_api/file={private}",
        f"/gradio_api/file={root}/photos/added.png",
        "/gradio_api/file=index/index.sqlite",
        "/hits/1/../../private.png",
        "/hits/999/file",
        f"/hits/{2**70}/file",
        f"/static/{'../' * 20}{private}",
        "/private.png",
    ]:
        body = get(address, path)[1]
        assert private.read_bytes() not in body and b"SQLite format" not in body, path
    assert get(address, "/gradio_api/upload", "POST")[0] == 403
    assert get(address, "/hits/1/file", Host="photos.example")[0] == 403
    first.unlink()
    first.symlink_to(private)
    assert [get(address, f"/hits/1/{form}")[0] for form in ("file", "thumbnail")] == [404, 404]


def test_a_busy_port_is_named(served, vlmo):
    code, printed = vlmo("serve", served[1] / "index", f"--port={urlsplit(served[0]).port}")
    assert code == 1 and "Choose another --port" in printed
