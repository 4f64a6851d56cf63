"""Indexes that earlier releases made, whose decoder, tokenizer or importer read otherwise."""

import json
import shutil
import sqlite3
import stat
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import vlmo_jax
from tests.exporting.models import CLIP_TEXT, CLIP_VISION, pair, random_bundle
from tests.helpers import noise_picture
from tests.pretrained.test_hub import FIRST, SECOND, hub  # noqa: F401
from tests.search.conftest import as_format_2
from tests.search.test_index import QUERY, edit, scores
from vlmo_jax import UserError, build_index, open_index
from vlmo_jax.checkpoints.exports import read_export, write_export
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.encoder import Encoder
from vlmo_jax.inference.runner import Runner
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.migration import checksum
from vlmo_jax.search.store.database import DATABASE, Store

ANOTHER_VECTOR = "(SELECT vector FROM segments WHERE name = CAST('0.png' AS BLOB))"


def header_of(index):
    with closing(Store(index)) as store:
        return store.header


def format_of(index):
    with closing(sqlite3.connect(index / DATABASE)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_another_tokenizer_or_pooling_is_another_model(tmp_path, out, checkpoint):
    bundle = read_export(checkpoint)
    assert header_of(out).fingerprint == Encoder(vlmo_jax.load(checkpoint)._run).fingerprint
    tokenizer = learn_tokenizer(["a red cat"], 30, 7)
    text = replace(bundle.config.text, pooling="mean")
    for name, other in {
        "tokenizer": replace(bundle, tokenizer=tokenizer),
        "pooling": replace(bundle, config=replace(bundle.config, text=text)),
    }.items():
        write_export(other, tmp_path / name)
        with pytest.raises(UserError, match="is another model"):
            open_index(out, tmp_path / name)


def test_the_checksum_leaves_out_the_bias_of_the_sigmoid_loss(checkpoint):
    run = Embedder(str(checkpoint)).run
    with_bias = run.params | {"itc_bias": np.float32(-10)}
    assert checksum(run.config, with_bias) == checksum(run.config, run.params)


@pytest.fixture
def misread(tmp_path, photos, checkpoint, signs):
    """An index of format 2 whose three icons have wrong vectors and words, and the right scores."""
    for seed in range(3):
        icon = noise_picture(10 + seed, (30, 16 + seed)).convert("RGBA")
        icon.putalpha(Image.linear_gradient("L").resize(icon.size))
        icon.save(photos / f"icon{seed}.png")
    out = tmp_path / "index"
    signs[30] = "red"
    build_index(photos, out, checkpoint, ocr=True)
    right = scores(out)
    as_format_2(out)
    edit(out, f"UPDATE segments SET vector = {ANOTHER_VECTOR} WHERE name > CAST('i' AS BLOB)")
    edit(out, "UPDATE words SET text = ''")
    return out, right


def test_only_misread_files_are_embedded_again_and_none_is_lost(tmp_path, photos, misread):
    out, right = misread
    opened_before, wrong = open_index(out), scores(out)
    (photos / "icon2.png").rename(tmp_path / "icon2.png")
    (photos / "icon2.png").symlink_to(tmp_path / "drive" / "icon2.png")
    done = build_index(photos, out)
    assert (done.embedded, done.ocr_read, done.unchanged, done.vectors) == (2, 2, 5, 8)
    assert format_of(out) == 4 and not header_of(out).has_checksum
    assert stat.S_IMODE((out / DATABASE).stat().st_mode) == 0o600
    assert scores(out)["icon2.png", None] == wrong["icon2.png", None] != right["icon2.png", None]

    (tmp_path / "drive").mkdir()
    (tmp_path / "icon2.png").rename(tmp_path / "drive" / "icon2.png")
    assert [build_index(photos, out).embedded for _ in range(2)] == [1, 0]
    assert scores(out) == pytest.approx(right, abs=1e-5)
    assert opened_before.search(QUERY) == open_index(out).search(QUERY)


def test_a_stopped_upgrade_keeps_every_vector_and_goes_on(photos, misread, monkeypatch, capsys):
    (out, right), add = misread, Store.add

    def add_and_stop(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Runner, "batch_size", 1)
        patch.setattr(Store, "add", add_and_stop)
        build_index(photos, out)
    assert scores(out).keys() == right.keys() and "half built" in capsys.readouterr().err
    assert build_index(photos, out).embedded == 2
    assert scores(out) == pytest.approx(right, abs=1e-5)


def test_a_query_bank_is_embedded_again_once_its_dataset_is_there(tmp_path, photos, out, data_dir):
    build_index(photos, out, query_bank="toy", data_dir=data_dir)
    right = scores(out)
    as_format_2(out)
    edit(out, f"UPDATE bank SET vector = {ANOTHER_VECTOR}; UPDATE penalties SET penalty = 0.5")
    wrong = scores(out)
    assert list(build_index(photos, out, data_dir=str(tmp_path)).kept) == ["the query bank toy"]
    assert scores(out) == wrong != pytest.approx(right, abs=1e-2)
    assert not build_index(photos, out, data_dir=data_dir).kept
    assert scores(out) == pytest.approx(right, abs=1e-5)
    assert not build_index(photos, out, data_dir=str(tmp_path)).kept


def test_an_index_that_ignored_an_adapter_never_mixes_two_models(tmp_path, photos):
    clip, out, drive = tmp_path / "clip", tmp_path / "index", tmp_path / "drive"
    clip.mkdir()
    write_transformers(random_bundle(pair(CLIP_VISION, CLIP_TEXT)), clip)
    base = shutil.copytree(clip, tmp_path / "base")
    shutil.move(photos / "4.png", drive)
    (photos / "4.png").symlink_to(drive)
    build_index(photos, out, clip)
    as_format_2(out)

    def are_those_of(checkpoint):
        model, hits = vlmo_jax.load(checkpoint), open_index(out).search(QUERY)
        files = [drive.with_name("away") if not Path(h.file).exists() else h.file for h in hits]
        expected = model.embed_images(files) @ model.embed_texts(QUERY)[0]
        found = [hit.score for hit in hits]
        return len(hits) == len([*photos.iterdir()]) and np.allclose(found, expected, atol=1e-5)

    rng, module = np.random.default_rng(0), "base_model.model.visual_projection"
    outputs = vlmo_jax.load(base).embed_texts("a").shape[1]
    shapes = {"lora_A": (2, CLIP_VISION.stack.width), "lora_B": (outputs, 2)}
    factors = {f"{module}.{k}.weight": rng.normal(size=v).astype("f4") for k, v in shapes.items()}
    save_file(factors, clip / "adapter_model.safetensors")
    (clip / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2}))
    opened_before = open_index(out)
    assert are_those_of(base)

    drive.rename(drive.with_name("away"))
    noise_picture(9).save(photos / "new.png")
    done = build_index(photos, out)
    assert (done.embedded, list(done.kept)) == (1, [f"the model {clip}"]) and are_those_of(base)

    drive.with_name("away").rename(drive)
    assert build_index(photos, out).embedded == 6
    assert are_those_of(clip) and not are_those_of(base)
    assert opened_before.search(QUERY) == open_index(out).search(QUERY)


def test_an_index_keeps_its_commit_when_the_hub_moves_on(tmp_path, photos, checkpoint, hub):  # noqa: F811
    hub.publish(checkpoint)
    build_index(photos, out := tmp_path / "index", "google/model")
    before, hub.refs["main"] = scores(out), SECOND
    assert header_of(out).checkpoint == f"google/model@{FIRST}"
    noise_picture(9).save(photos / "new.png")
    assert build_index(photos, out).embedded == 1 and before.items() < scores(out).items()
