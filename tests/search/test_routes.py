"""The server's routes, as another program calls them."""

import asyncio
import http.client
import io
import json
import os
import re
import shutil
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import av
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import vlmo_jax
from tests.helpers import frame_numbers, noise_picture
from tests.search.conftest import LOGIT_SCALE, TOKEN, export_random_model, serving
from vlmo_jax.search.embedder import NONSENSE
from vlmo_jax.search.querying.strength import WEAK_BELOW
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.segments import Segment, Stamp
from vlmo_jax.search.web.results import id_of

routes = pytest.importorskip("vlmo_jax.search.web.routes", reason="needs the `web` extra")
QUERY = "a red dog"


@pytest.fixture(scope="module")
def address(album):
    with serving(album.out) as address:
        yield address


@pytest.fixture(scope="module")
def model(checkpoint):
    return vlmo_jax.load(checkpoint)


def ask(address, path, body=None, token=TOKEN, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=120)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def search(address, **query):
    return json.loads(ask(address, f"/api/search?{urlencode(query)}").body)


def hit_path(name, form, start=None):
    return f"/hits/{id_of(Segment(name, Stamp(0, 0), 1, start))}/{form}"


def test_pages_of_hits_are_pythons_hits(address, album):
    index = vlmo_jax.open_index(album.out)
    for rerank in (0, 8):
        pages = [search(address, q=QUERY, top=3, offset=n, rerank=rerank) for n in (0, 3, 6)]
        hits = [hit for page in pages for hit in page["hits"]]
        found = [vlmo_jax.Hit(hit["file"], hit["score"], hit["start"], hit["end"]) for hit in hits]
        assert found == index.search(QUERY, 8, rerank)
        assert [page["more"] for page in pages] == [True, True, False]
    about = json.loads(ask(address, "/api/index").body)
    assert (about["folder"], about["pictures"], about["videos"]) == (str(album.folder), 5, 1)


def test_weak_hits_come_last_and_only_from_a_measured_model(address, album, monkeypatch):
    hits = search(address, q=QUERY)["hits"]
    assert not any(hit["weak"] for hit in hits)
    threshold = (hits[3]["score"] + hits[4]["score"]) / 2
    monkeypatch.setitem(WEAK_BELOW, Store(album.out).header.fingerprint, threshold)
    for rerank in (0, 8):
        pages = [search(address, q=QUERY, top=3, offset=n, rerank=rerank) for n in (0, 3, 6)]
        assert [hit["weak"] for page in pages for hit in page["hits"]] == [False] * 4 + [True] * 4


def test_embeddings_are_the_models_own(address, album, model):
    texts = [QUERY, "犬"]
    answer = json.loads(ask(address, "/api/embed/texts", json.dumps({"texts": texts})).body)
    np.testing.assert_allclose(answer["vectors"], model.embed_texts(texts), atol=1e-5)
    assert [len(each) for each in answer["notices"]] == [0, 1]
    upload = album.pictures[2].read_bytes()
    vector = json.loads(ask(address, "/api/embed/picture", upload).body)["vector"]
    np.testing.assert_allclose(vector, model.embed_images(upload)[0], atol=1e-5)
    found = json.loads(ask(address, "/api/search", upload).body)
    assert found["hits"][0]["file"] == str(album.pictures[2])
    assert search(address, example=found["example"]) == found


def test_mistakes_get_a_sentence(address, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD", 1000)
    for path, body, status, message in [
        ("/api/search", None, 400, "Give one of"),
        ("/api/search?q=+", None, 400, "is empty"),
        (f"/api/search?q={'%F0%9F%90%95' * 10_001}", None, 400, "10,000 characters"),
        ("/api/search?q=a&top=0", None, 400, "top:"),
        ("/api/search?like=x", None, 404, "not in the index"),
        ("/api/search?example=x", None, 404, "Choose it again"),
        ("/api/search", b"%PDF-1.7", 400, "no known picture format"),
        ("/api/search", bytes(1001), 413, "at most"),
        ("/api/embed/picture", iter([bytes(600)] * 2), 413, "at most"),
        ("/api/embed/texts", b'["a dog"]', 400, "must be JSON such as"),
        ("/api/embed/texts", b'{"texts": []}', 400, "Give 1 to"),
    ]:
        response = ask(address, path, body)
        assert response.status == status and message in json.loads(response.body)["error"], path


@pytest.mark.parametrize("form", ["clip.mp4", "clip.webm", "file"])
def test_videos_are_served_in_ranges(address, form):
    path = hit_path("trips/long.avi", form, start=10)
    whole, part = ask(address, path).body, ask(address, path, Range="bytes=10-99")
    assert (part.status, part.body) == (206, whole[10:100])
    assert part.headers["Content-Range"] == f"bytes 10-99/{len(whole)}"
    assert ask(address, path, Range=f"bytes={len(whole)}-").status == 416
    if form != "file":
        frames = [frame.to_image() for frame in av.open(io.BytesIO(whole)).decode(video=0)]
        assert frame_numbers([frames[0], frames[-1]]) == pytest.approx([10, 20], abs=1)


def test_maps_share_one_scale(address, album, model):
    """A map's brightness follows the word's fit, and is not stretched to the map's own range."""
    words, picture = ["red", "dog", "blue", "cat", "a", *NONSENSE], album.pictures[0]
    cosines = model.attention_maps(picture, words)[:, 0]
    heat = np.clip((LOGIT_SCALE * (cosines - cosines[-len(NONSENSE) :].mean(0)) - 4) / 8, 0, 1)
    shown = []
    for word in words:
        body = ask(address, hit_path(picture.name, f"map?{urlencode({'word': word})}")).body
        shown.append(np.mean(Image.open(io.BytesIO(body)).convert("L")))
    assert np.corrcoef(shown, heat.mean(axis=(1, 2)))[0, 1] > 0.95
    assert min(shown) < 0.5 * np.mean(Image.open(picture).convert("L")) + 10  # nearly no colour


def test_only_indexed_files_are_served_and_only_to_this_site(tmp_path, photos, out):
    noise_picture(9).save(private := tmp_path / "private.png")
    shutil.copy(private, photos / "added.png")
    with serving(out) as address:
        path = hit_path("0.png", "file")
        assert ask(address, path).body == (photos / "0.png").read_bytes()
        for other in [
            *(hit_path(name, "file") for name in ("added.png", "../private.png", str(private))),
            f"/hits/MC5wbmc.{'9' * 400}/file",
            "/hits/%C3%A9.0/file",
            f"/{'../' * 20}{private}",
            "/../routes.py",
        ]:
            assert ask(address, other).status == 404, other
        assert ask(address, path, Host="photos.example").status == 403
        for place, status in [(path, 403), ("/api/search?q=a", 403), ("/?q=a", 200)]:
            assert ask(address, place, **{"Sec-Fetch-Site": "cross-site"}).status == status
        (photos / "0.png").unlink()
        (photos / "0.png").symlink_to(private)
        for form in ("file", "thumbnail", "large", "map?word=a"):
            response = ask(address, hit_path("0.png", form))
            assert response.status == 404 and response.body.startswith(b"This file was edited")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_an_index_is_followed_when_another_model_rebuilds_it(tmp_path, photos, out):
    with serving(out) as address:
        shutil.rmtree(out)
        assert len(search(address, q=QUERY)["hits"]) == 5  # from the file that is still open
        (photos / "0.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
        vlmo_jax.build_index(photos, out, export_random_model(tmp_path / "other", seed=1))
        hits, expected = search(address, q=QUERY)["hits"], vlmo_jax.open_index(out).search(QUERY)
        assert [(hit["file"], hit["score"]) for hit in hits] == [
            (x.file, x.score) for x in expected
        ]
        for hit in hits:
            assert ask(address, f"/hits/{hit['id']}/file").body == Path(hit["file"]).read_bytes()


def test_serve_runs_inside_a_notebooks_event_loop_and_shows_in_colab(album, monkeypatch, capsys):
    answers, before = [], set(threading.enumerate())

    def show(port, path, height):  # Colab's function, and then the user's click on "stop"
        printed = re.search(r"http://127\.0\.0\.1:\d+(/\?token=\w{48}) ", capsys.readouterr().out)
        for each in (path, f"{path}page.js", f"{path}api/index", printed[1], "/"):
            response = ask(f"http://127.0.0.1:{port}", each, token="", Host="7860-proxy.example")
            answers.append(response.status)
        raise KeyboardInterrupt

    colab = SimpleNamespace(output=SimpleNamespace(serve_kernel_port_as_iframe=show))
    monkeypatch.setitem(sys.modules, "google.colab", colab)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            vlmo_jax.open_index(album.out).serve(port=0)

    asyncio.run(cell())
    assert answers == [200, 200, 200, 200, 403]
    assert not [each for each in set(threading.enumerate()) - before if "run" in each.name]


def test_every_route_needs_the_token(address, album):
    forms = "file", "thumbnail", "large", "map?word=a", "clip.mp4"
    paths = ["/", "/page.js", "/api/index", "/api/search?q=a", "/api/examples/x", "/absent"]
    requests = [(path, None) for path in paths + [hit_path("trips/long.avi", f) for f in forms]]
    requests += [(f"/api/{path}", b"x") for path in ("search", "embed/texts", "embed/picture")]
    requests += [(path, None) for path in ("/?token=", "/?token=%C3%A9", f"/{TOKEN}x/api/index")]
    for path, body in requests:
        for token in ("", TOKEN[:-1]):
            response = ask(address, path, body, token)
            assert response.status == 403 and "Set-Cookie" not in response.headers, path
    assert ask(address, f"/api/index?token={TOKEN}", token="").status == 200


def test_the_first_visit_leaves_a_cookie_for_this_port(address, album):
    def cookie_of(server):
        cookie, *options = (
            ask(server, f"/?token={TOKEN}", token="").headers["Set-Cookie"].split(";")
        )
        assert " HttpOnly" in options
        return cookie

    cookie = cookie_of(address)
    assert ask(address, "/api/index", token="", Cookie=cookie).status == 200
    another_port = {"Cookie": cookie, "Sec-Fetch-Site": "same-site"}
    assert ask(address, "/api/index", token="", **another_port).status == 403
    with serving(album.out) as other:
        assert cookie_of(other).partition("=")[0] != cookie.partition("=")[0]


def test_a_chosen_token_has_to_be_long(album, vlmo, monkeypatch):
    monkeypatch.setenv("VLMO_TOKEN", "1234")
    assert "16 or more" in vlmo("serve", album.out, "--port=0")[1]


def test_the_page_is_told_of_a_half_built_index(out):
    with serving(out) as address, closing(Store(out)) as store:
        (hit,) = search(address, q=QUERY, top=1)["hits"]
        store.change_header(unfinished=9)
        for query in ({"q": QUERY}, {"like": hit["id"]}):
            (notice,) = search(address, **query)["notices"]
            assert "it has 5 of 9 files" in notice


def test_a_busy_port_is_named(address, album, vlmo):
    code, printed = vlmo("serve", album.out, f"--port={urlsplit(address).port}")
    assert code == 1 and "Choose another --port" in printed


def test_a_long_comment_does_not_stop_a_pictures_preview(photos, out):
    (notes := PngImagePlugin.PngInfo()).add_text("comment", "long" * 20_000)
    noise_picture().save(photos / "noted.png", pnginfo=notes)
    vlmo_jax.build_index(photos, out)
    with serving(out) as address:
        assert ask(address, hit_path("noted.png", "thumbnail")).status == 200
        assert ask(address, "/api/search", (photos / "noted.png").read_bytes()).status == 200


@pytest.mark.parametrize(("form", "kept"), [("JPEG", (31, 21)), ("PNG", (61, 41))])
def test_a_huge_upload_is_shrunk_as_early_as_it_can_be(address, monkeypatch, form, kept):
    monkeypatch.setattr(routes, "EXAMPLE_SIDE", 20)
    monkeypatch.setattr(routes, "HALVED_FROM", 5000)
    noise_picture(0, (121, 81)).save(upload := io.BytesIO(), form)
    example = json.loads(ask(address, "/api/search", upload.getvalue()).body)["example"]
    assert Image.open(io.BytesIO(ask(address, f"/api/examples/{example}").body)).size == kept
