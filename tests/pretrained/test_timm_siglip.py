"""SigLIP in open_clip's form, against what open_clip computed from raw pictures and texts."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import vlmo_jax
from tests.exporting.models import run_card
from tests.helpers import REFERENCE
from tests.pretrained.test_hub import hub  # noqa: F401
from vlmo_jax.configs import finetune
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint

pytestmark = pytest.mark.reference

SIGLIP, SIGLIP2 = REFERENCE / "open_clip/siglip", REFERENCE / "open_clip/siglip2"
CONFIG = "open_clip_config.json"


def stored(folder):
    arrays = np.load(folder / "tensors.npz")
    pictures = [Image.fromarray(arrays[name]) for name in ("tall", "small")]
    return arrays, pictures, arrays["texts"].tolist()


def changed_copy(folder, change):
    shutil.copytree(SIGLIP, folder)
    config = json.loads((folder / CONFIG).read_text())
    change(config, config["model_cfg"]["vision_cfg"], config["model_cfg"]["text_cfg"])
    (folder / CONFIG).write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("folder", [SIGLIP, SIGLIP2], ids=lambda folder: folder.name)
def test_tokens_vectors_and_logits(folder):
    expected, pictures, texts = stored(folder)
    bundle, model = read_checkpoint(folder), vlmo_jax.load(folder, dtype="float32")
    np.testing.assert_array_equal([bundle.tokenizer(t).tokens for t in texts], expected["tokens"])
    found = {
        "image_vectors": model.embed_images(pictures),
        "text_vectors": model.embed_texts(texts),
    }
    cosines = found["image_vectors"] @ found["text_vectors"].T
    found["logits"] = cosines * np.exp(bundle.weights["itc_log_scale"]) + bundle.weights["itc_bias"]
    for key, value in found.items():
        np.testing.assert_allclose(value, expected[key], rtol=0, atol=1e-5, err_msg=key)


def test_its_export_gives_open_clips_vectors_in_transformers(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    expected, pictures, texts = stored(SIGLIP)
    write_transformers(read_checkpoint(SIGLIP), tmp_path)
    found = run_card(tmp_path, pictures=pictures, texts=texts)
    assert type(found["model"]).__name__ == "SiglipModel"
    for key in ("image_vectors", "text_vectors"):
        np.testing.assert_allclose(found[key].tolist(), expected[key], rtol=0, atol=1e-4)


def test_the_tokenizer_that_the_config_names_is_fetched(hub, tmp_path):  # noqa: F811
    def rename(config, vision, text):
        text["hf_tokenizer_name"] = "google/model"

    folder = changed_copy(tmp_path / "run", rename)
    (folder / "tokenizer_config.json").unlink()  # which names the padding
    hub.publish(SIGLIP)
    expected, _, texts = stored(SIGLIP)
    tokenizer = read_checkpoint(folder / "open_clip_model.safetensors").tokenizer
    np.testing.assert_array_equal([tokenizer(text).tokens for text in texts], expected["tokens"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config, vision, text: vision.update(timm_pool="avg"), "timm_pool=avg"),
        (lambda config, vision, text: vision.pop("timm_proj"), "no timm_proj"),
        (lambda config, vision, text: vision["timm_model_kwargs"].update(qk_norm=1), "qk_norm"),
        (lambda config, vision, text: text.pop("no_causal_mask"), "no no_causal_mask"),
        (lambda config, vision, text: config.pop("preprocess_cfg"), "no preprocess_cfg"),
    ],
)
def test_a_variant_that_would_give_other_vectors_is_refused(change, message, tmp_path):
    with pytest.raises(vlmo_jax.UserError, match=message):
        read_checkpoint(changed_copy(tmp_path / "model", change))


@pytest.mark.slow
def test_it_is_fine_tuned_and_searched(data_dir, vlmo, tmp_path):
    config = finetune.get_config()
    config.update(dataset="toy", data_dir=data_dir, init_from=str(SIGLIP))
    config.update(batch_size=8, steps=2, eval_every=0)
    assert np.isfinite(vlmo_jax.train(config, tmp_path / "run").history[-1]["loss"])

    (photos := tmp_path / "photos").mkdir()
    stored(SIGLIP)[1][0].resize((64, 64)).save(photos / "tall.png")
    code, printed = vlmo("index", photos, f"--checkpoint={tmp_path}/run", f"--out={tmp_path}/index")
    assert code == 0, printed
    assert "tall.png" in vlmo("search", tmp_path / "index", "a dog")[1]
