import json
import socket
import sqlite3
from contextlib import closing, contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import MICRO, noise_folder, noise_picture, random_weights, vlmo, write_video
from vlmo_jax.checkpoints import bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.media.ocr import Word
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.migration import checksum
from vlmo_jax.search.querying.searcher import Follower
from vlmo_jax.search.store.database import DATABASE

TOKEN = "a-token-for-the-tests"
LOGIT_SCALE = 4000  # a random model's texts lie so close that only then do their maps differ
AWKWARD_NAMES = [
    "say \"hi\" & 'bye'.png",
    '<img src=x onerror="document.title=1"><b>bold.png',
    "two\nlines \x1b[31m.png",
    "犬と猫 قطة.png",
    "**stars** $x$ ${1+1} {{x}} 100%#?.png",
]


def export_random_model(folder, seed=0, heads=("itc", "itm")):
    tokenizer = learn_tokenizer(["a red dog", "a blue cat", '<i>"$(x)'] * 2, 80, 7)
    config = vlmo(MICRO, 16, tokenizer.vocab_size, 7, heads=heads)
    weights = random_weights(config, seed) | {"itc_log_scale": np.array(np.log(LOGIT_SCALE), "f4")}
    write_export(bundle.Bundle(config, weights, tokenizer), folder)
    return folder


def as_format_3(index):
    """Takes from an index all that format 4 added."""
    dropped = {"files": ["taken", "inspected"], "segments": ["page", "tile_start", "tile_end"]}
    with closing(sqlite3.connect(index / DATABASE)) as database:
        database.execute("DROP INDEX segments_by_name")
        database.execute("CREATE INDEX segments_by_name ON segments (name, start)")
        for table, columns in dropped.items():
            for column in columns:
                database.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        database.execute("PRAGMA user_version = 3")


def as_format_2(index):
    """Takes from an index all that formats 3 and 4 added."""
    as_format_3(index)
    with closing(sqlite3.connect(index / DATABASE)) as database:
        header = json.loads(database.execute("SELECT json FROM header").fetchone()[0])
        del header["bank_fingerprint"], header["unfinished"]
        run = Embedder(header["checkpoint"]).run
        header["fingerprint"] = checksum(run.config, run.params)
        database.execute("UPDATE header SET json = ?", [json.dumps(header)])
        database.executescript("ALTER TABLE files DROP COLUMN decoder; PRAGMA user_version = 2")
    (index / DATABASE).chmod(0o644)


@pytest.fixture(scope="package", autouse=True)
def shapes_traced_once():
    """These tests open one model dozens of times, and tracing its shapes is most of that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "weight_shapes", cache(bundle.weight_shapes))
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return export_random_model(tmp_path_factory.mktemp("model") / "export")


@pytest.fixture(scope="session")
def album(tmp_path_factory, checkpoint):
    """Awkwardly named pictures and a video of 30 s, with their index. Tests leave both alone."""
    root = tmp_path_factory.mktemp("album")
    folder, out = root / "photos", root / "index"
    video = write_video(folder / "trips" / "long.avi", range(0, 301, 10))
    pictures = [folder / name for name in AWKWARD_NAMES]
    for seed, path in enumerate(pictures):
        noise_picture(seed).save(path)
    vlmo_jax.build_index(folder, out, checkpoint)
    return SimpleNamespace(folder=folder, out=out, pictures=pictures, video=video)


@pytest.fixture
def photos(tmp_path):
    return noise_folder(tmp_path / "photos", 5)


@pytest.fixture
def out(tmp_path, photos, checkpoint):
    vlmo_jax.build_index(photos, tmp_path / "index", checkpoint)
    return tmp_path / "index"


@pytest.fixture
def signs(monkeypatch):
    """Stands in for OCR, which is slow. A picture as wide as a key reads as that key's text."""
    texts = {}

    def recognise(picture):
        return [Word(text, (0, 0, 1, 1)) for text in texts.get(picture.width, "").split()]

    monkeypatch.setattr("vlmo_jax.media.ocr.recognise", recognise)
    monkeypatch.setattr("vlmo_jax.search.indexing.build.ocr_engine", lambda: None)
    return texts


@contextmanager
def serving(index):
    """The address of a server of this index, which runs in this process."""
    from vlmo_jax.search.web.server import LOOPBACK_NAMES, running

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        running(Follower(index, "", exact=False), listener, LOOPBACK_NAMES, TOKEN),
    ):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
