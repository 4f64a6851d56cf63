"""Training from other people's weights."""

import numpy as np
import pytest

import vlmo_jax
from tests.helpers import noise_picture, start_of
from tests.pretrained.test_transformers import TEXT, VISION, randomised
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.configs import finetune
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    randomised("Dinov2Model", folder / "dino", **VISION)
    randomised("BertModel", folder / "bert", **TEXT | {"hidden_size": 12})
    randomised("SiglipModel", folder / "siglip", vision_config=VISION, text_config=TEXT)
    for name in ("bert", "siglip"):
        tokenizer = learn_tokenizer(["a red circle at top left"] * 2, 50, 9)
        (folder / name / "tokenizer.json").write_text(tokenizer.to_json())
    return folder


def config_for(data_dir, **values):
    config = finetune.get_config()
    config.update(dataset="toy", data_dir=data_dir, batch_size=8, steps=2, eval_every=0, **values)
    return config


def test_fine_tuning_starts_as_the_checkpoint(sources, data_dir, tmp_path):
    vlmo_jax.train(
        config_for(data_dir, init_from=str(sources / "siglip"), learning_rate=0), tmp_path
    )
    before, after = vlmo_jax.load(sources / "siglip"), vlmo_jax.load(tmp_path)
    assert after.report.loaded and set(after.report.loaded) == set(before.report.loaded)
    np.testing.assert_array_equal(*(m.embed_images(noise_picture()) for m in (before, after)))
    np.testing.assert_array_equal(*(m.embed_texts("a red circle") for m in (before, after)))


@pytest.mark.slow
def test_each_tower_from_its_own_source(sources, data_dir, tmp_path):
    config = config_for(
        data_dir, init_from=str(sources / "siglip"), init_text_from=str(sources / "bert")
    )
    config.model.embedding_width = 10
    _, report = start_of(config)
    assert set(report.fresh) == {
        "itc_log_scale",
        "text_projection/kernel",
        "vision_projection/kernel",
    }
    assert "text_stack/norm/scale" in report.dropped
    vlmo_jax.train(config, tmp_path)
    assert read_run(tmp_path).config.text.stack.post_norm
    assert vlmo_jax.load(tmp_path).embed_texts(["a", "red"]).shape == (2, 10)

    config.loss.itm = 1.0
    with pytest.raises(vlmo_jax.UserError, match="Two towers cannot fuse"):
        start_of(config)


def test_a_vision_model_grows_language_experts(sources, data_dir):
    config = config_for(data_dir, init_from=str(sources / "dino"), tokenizer="learn")
    bundle, report = start_of(config, [Dataset("toy", data_dir)["train"]])
    assert bundle.config.is_mome
    assert {path.split("/")[2] for path in report.fresh if "layer_" in path} == {"language"}


def test_a_model_without_an_itm_head_cannot_rerank(sources, data_dir, vlmo):
    flags = f"--checkpoint={sources}/siglip", "--dataset=toy", f"--data_dir={data_dir}"
    code, message = vlmo("eval", *flags, "--rerank=5")
    assert code == 1 and "--rerank needs a model that was trained with loss.itm" in message
