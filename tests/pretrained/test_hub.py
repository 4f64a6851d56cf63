"""Hugging Face ids, against a mock of the hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from tests.exporting.models import SIGLIP, random_bundle
from vlmo_jax import UserError
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.storage import hub as our_hub
from vlmo_jax.storage.hub import local_or_hub, pinned

FIRST, SECOND = "a" * 40, "b" * 40
ROUTE = re.compile(r"(?:/api/models)?/(\w+/\w+)(?:/(revision|tree|resolve)/(\w+)(?:/(.+))?)?")


class Hub(ThreadingHTTPServer):
    """Serves one model, google/model."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits = {FIRST: {"config.json": b"first"}, SECOND: {"config.json": b"second"}}
        self.refs = {"main": FIRST, "v2": SECOND}
        self.gated, self.requests = False, []
        self.answering = threading.Event()
        self.answering.set()

    def publish(self, folder):
        files = (each for each in folder.rglob("*") if each.is_file())
        self.commits[FIRST] = {str(each.relative_to(folder)): each.read_bytes() for each in files}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if not hub.answering.is_set():
            return hub.answering.wait(60)
        name, kind, revision, file = ROUTE.fullmatch(self.path.partition("?")[0]).groups()
        commit = hub.refs.get(revision or "main", revision)
        if name != "google/model":
            return self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        if commit not in hub.commits:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        ids = {path: hashlib.sha1(content).hexdigest() for path, content in files.items()}
        if kind == "resolve" and hub.gated:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        if kind == "resolve":
            return self.reply(200, files[file], {"X-Repo-Commit": commit, "ETag": ids[file]})
        tree = [{"type": "file", "path": p, "size": len(files[p]), "oid": ids[p]} for p in files]
        info = {"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]}
        return self.reply(200, json.dumps(tree if kind == "tree" else info).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_): ...


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as server:
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_ETAG_TIMEOUT": 30,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.answering.set()
        server.shutdown()


def config_of(name):
    return (local_or_hub(name, "config.json") / "config.json").read_text()


@pytest.mark.parametrize("name", ["google/model", f"google/model@{FIRST}"])
def test_the_cache_stands_in_for_a_hub_that_does_not_answer(name, hub, monkeypatch):
    assert pinned("google/model") == f"google/model@{FIRST}"
    hub.answering.clear()
    monkeypatch.setattr(our_hub, "PATIENCE", 0.1)
    assert config_of(name) == "first"
    assert pinned(name) == f"google/model@{FIRST}"


def test_a_silent_hub_is_an_error_where_the_cache_lacks_the_model(hub, monkeypatch):
    hub.answering.clear()
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    with pytest.raises(UserError, match=r"the hub did not give it .*timed out"):
        config_of("google/model")


def test_an_id_follows_the_hub_and_a_pinned_one_stays(hub):
    stored = pinned("google/model")
    hub.refs["main"] = SECOND
    assert (config_of("google/model"), config_of(stored)) == ("second", "first")


def test_a_cached_commit_asks_the_hub_only_for_what_the_cache_lacks(hub):
    hub.commits[FIRST]["later.json"] = b"later"
    stored = pinned("google/model")
    hub.requests.clear()
    assert config_of(stored) == "first" and local_or_hub(stored, "absent.json").exists()
    assert not hub.requests
    assert (local_or_hub(stored, "later.json") / "later.json").read_text() == "later"


def test_a_revision_is_read_and_pinned(hub):
    assert config_of("google/model@v2") == "second"
    assert pinned("google/model@v2") == f"google/model@{SECOND}"
    with pytest.raises(UserError, match="branch, tag or commit"):
        config_of("google/model@v3")


def test_a_folder_with_the_owners_name_hides_only_what_it_holds(hub, tmp_path):
    (tmp_path / "google/mine").mkdir(parents=True)
    for name in ("google/mine", "google/mine:best", "google", str(tmp_path), "gs://bucket/run"):
        assert pinned(name) == name
    assert local_or_hub("google/mine").samefile(tmp_path / "google/mine")
    for name in ("./google/model", "google/a/b", "model", ""):
        with pytest.raises(UserError, match="does not exist"):
            local_or_hub(name)
    assert not hub.requests
    assert config_of("google/model") == "first"


def test_a_gated_or_private_model_says_to_log_in(hub):
    hub.gated = True
    with pytest.raises(UserError, match=r"gated model.*hf auth login"):
        config_of("google/model")
    with pytest.raises(UserError, match=r"does not exist here or on the hub.*hf auth login"):
        config_of("google/private")


@pytest.mark.parametrize("write", [write_export, write_transformers])
def test_a_model_comes_without_spare_files_and_then_costs_one_request(write, hub, tmp_path):
    bundle, folder = random_bundle(SIGLIP), tmp_path / "source"
    folder.mkdir()
    write(bundle, folder)
    for spare in ("pytorch_model.bin", "spiece.model"):
        (folder / spare).write_text("spare")
    hub.publish(folder)
    np.testing.assert_equal(read_checkpoint("google/model").weights, bundle.weights)
    assert not [each for each in hub.requests if each.endswith((".bin", "spiece.model"))]

    hub.requests.clear()
    np.testing.assert_equal(read_checkpoint("google/model").weights, bundle.weights)
    assert hub.requests == ["/api/models/google/model"]


def test_an_adapter_fetches_its_base_at_the_revision_that_it_names(hub, tmp_path):
    bundle = random_bundle(SIGLIP)
    for name in ("base", "adapter"):
        (tmp_path / name).mkdir()
    write_transformers(bundle, tmp_path / "base")
    hub.publish(tmp_path / "base")
    hub.refs = {"main": SECOND, "v1": FIRST}
    config = {"peft_type": "LORA", "base_model_name_or_path": "google/model", "revision": "v1"}
    (tmp_path / "adapter/adapter_config.json").write_text(json.dumps(config))
    tensors = {"base_model.model.logit_bias": np.float32([7])}
    save_file(tensors, tmp_path / "adapter/adapter_model.safetensors")
    np.testing.assert_equal(read_checkpoint("adapter").weights, bundle.weights | {"itc_bias": 7})
