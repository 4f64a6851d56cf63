import json
import shutil

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import REFERENCE, encoded, noise_picture
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

PICTURES = [noise_picture(seed) for seed in range(5)]
TEXTS = ["a red circle", "", "犬 [SEP] <b>", "blue " * 99, "a cross"]


@pytest.fixture(scope="module")
def model(trained):
    return vlmo_jax.load(trained, batch_size=2)


def test_rows_are_unit_length_whatever_the_batching(model, trained):
    other = vlmo_jax.load(trained)
    for method, items in [("embed_images", PICTURES), ("embed_texts", TEXTS)]:
        vectors = getattr(model, method)(iter(items))
        assert (vectors.shape, vectors.dtype) == ((5, 16), np.float32)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
        np.testing.assert_allclose(getattr(other, method)(items), vectors, atol=1e-6)
        np.testing.assert_allclose(getattr(model, method)(items[4]), vectors[4:], atol=1e-6)
        assert getattr(model, method)([]).shape == (0, 16)


def test_every_form_of_a_picture_gives_one_vector(model, tmp_path):
    (path := tmp_path / "a.png").write_bytes(encoded(PICTURES[0]))
    vectors = model.embed_images(
        [PICTURES[0], path, str(path), path.read_bytes(), np.array(PICTURES[0])]
    )
    np.testing.assert_allclose(vectors, vectors[[0] * 5], atol=1e-6)
    with pytest.raises(vlmo_jax.UserError, match="uint8"):
        model.embed_images(np.zeros((3, 8, 8)))


def test_a_video_is_the_mean_of_its_frames(model, tmp_path):
    frames = [picture.quantize(16) for picture in PICTURES[:2]]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=500)
    mean = model.embed_images(frames).mean(axis=0)
    vectors = model.embed_videos(tmp_path / "a.gif", frames=2)
    np.testing.assert_allclose(vectors, [mean / np.linalg.norm(mean)], atol=1e-5)


def test_match_takes_pairs(model):
    chances = model.match(PICTURES, TEXTS)
    assert len(set(chances)) == 5 and ((chances > 0) & (chances < 1)).all()
    assert model.match(PICTURES[3], TEXTS[3]) == pytest.approx(chances[3:4], abs=1e-6)
    with pytest.raises(vlmo_jax.UserError, match="5 pictures and 1 texts"):
        model.match(PICTURES, "a")


def test_an_export_is_the_same_model(trained, tmp_path, vlmo):
    assert vlmo("export", trained, f"--out={tmp_path}/out")[0] == 0
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"README.md", "config.json", "model.safetensors", "tokenizer.json"}

    bundle, expected = read_checkpoint(tmp_path / "out"), read_run(trained)
    assert bundle.config == expected.config
    assert bundle.tokenizer.to_json() == expected.tokenizer.to_json()
    np.testing.assert_equal(bundle.weights, expected.weights)
    assert "not an empty folder" in vlmo("export", trained, f"--out={tmp_path}/out")[1]


def test_an_imported_model_exports_whole(tmp_path, vlmo):
    file = shutil.copy(REFERENCE / "vlmo_relative/weights_fp16.pt", tmp_path)
    assert "no tokenizer" in vlmo("export", file, f"--out={tmp_path}/out")[1]
    (tmp_path / "tokenizer.json").write_text(learn_tokenizer(["a b"], 20, 4).to_json())
    assert vlmo("export", file, f"--out={tmp_path}/out")[0] == 0
    np.testing.assert_equal(
        read_checkpoint(tmp_path / "out").weights, read_checkpoint(file).weights
    )


def test_damaged_and_newer_files_get_a_message(trained, tmp_path):
    workdir = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/6/params")
    with pytest.raises(vlmo_jax.UserError, match=r"Cannot read .*checkpoints/6"):
        vlmo_jax.load(workdir)
    config = json.loads((workdir / "config.json").read_text())
    for change, words in [
        ({"vlmo_jax_format": 99}, "newer vlmo-jax"),
        ({"vision": config["vision"] | {"image_size": "large"}}, r"config\.json .* is damaged"),
    ]:
        (workdir / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(vlmo_jax.UserError, match=words):
            vlmo_jax.load(workdir)
    (workdir / "experiment.json").unlink()
    with pytest.raises(vlmo_jax.UserError, match=r"lost its experiment\.json"):
        vlmo_jax.load(workdir)
