"""The page in a stock Firefox, which Playwright cannot drive, over WebDriver BiDi."""

import json
import re
import shutil
import subprocess
import time
from itertools import count

import pytest

import vlmo_jax
from tests.helpers import write_video
from tests.search.conftest import TOKEN, serving
from tests.search.documents import write_pdf

pytestmark = [pytest.mark.slow, pytest.mark.browser]
PATIENCE = 180  # seconds, for a busy machine
HELPERS = """
    const one = (css) => document.querySelector(css), all = (css) => document.querySelectorAll(css);
    const tile = (text) => [...all(".tile")].find((each) => each.textContent.includes(text));
"""


class Tab:
    def __init__(self, socket):
        self.socket, self.numbers = socket, count()
        self.ask("session.new", capabilities={})
        self.context = self.ask("browsingContext.create", type="tab")["context"]

    def ask(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.numbers), "method": method, "params": params}))
        answer = json.loads(self.socket.recv(PATIENCE))
        assert answer["type"] == "success", answer
        return answer["result"]

    def go(self, url):
        self.ask("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def run(self, script):
        where = {"target": {"context": self.context}, "awaitPromise": False}
        done = self.ask("script.evaluate", expression=f"{{{HELPERS} {script}}}", **where)
        assert done["type"] == "success", done
        return done["result"].get("value")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not self.run(f"Boolean({condition})"):
            assert time.monotonic() < deadline, condition
            time.sleep(0.2)


@pytest.fixture
def tab(tmp_path):
    if not (firefox := shutil.which("firefox") or shutil.which("firefox-esr")):
        pytest.skip("Firefox is not installed.")
    from websockets.sync.client import connect

    (profile := tmp_path / "profile").mkdir()
    command = [firefox, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        try:
            address = next(x[0] for line in browser.stderr if (x := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=PATIENCE) as socket:
                yield Tab(socket)
        finally:
            browser.terminate()


def test_the_main_jobs_work_in_firefox(photos, out, tab):
    write_pdf(photos / "letter.pdf", ["Dear tenant", "the boiler"])
    write_video(photos / "clip.avi")
    vlmo_jax.build_index(photos, out)
    with serving(out) as address:
        tab.go(f"{address}/?token={TOKEN}")
        tab.until("one('#library').textContent.includes('5 photos, 1 video and 1 document')")
        tab.run("one('#words').value = 'boiler'; one('#form').requestSubmit()")
        tab.until("all('.tile img').length === 8 && tile('page 2').querySelector('mark')")

        tab.run("tile('clip.avi').querySelector('.frame').click()")
        tab.until("one('video')?.videoWidth === 32")
        tab.run("one('#viewer-like').click()")
        tab.until("one('.tile')?.textContent.includes('Similarity 1.000')")
        tab.ask("browsingContext.reload", context=tab.context, wait="complete")
        tab.run("one('#back-to-words').click()")
        tab.until("one('#words').value === 'boiler' && all('.tile img').length === 8")

        tab.run("one('#kind').value = 'page'; one('#filter-form').requestSubmit()")
        tab.until("all('.tile').length === 2 && all('.tile img').length === 2")
        tab.run("tile('page 2').querySelector('.frame').click()")
        tab.until("one('#stage img')?.naturalHeight === 2048")
        assert tab.run("one('#original').href").endswith("/letter.pdf#page=2")
        tab.run("one('#close').click()")
        tab.until("!one('#viewer').open && !location.search.includes('view')")
