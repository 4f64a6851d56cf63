"""`--format=transformers`, against transformers itself."""

import os
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass, replace

import numpy as np
import pytest

import vlmo_jax
from tests.exporting import models
from tests.exporting.models import (
    BEIT,
    BERT,
    CLIP_TEXT,
    CLIP_VISION,
    DINOV2,
    GIANT,
    PICTURES,
    SIGLIP,
    SIGLIP_TEXT,
    SIGLIP_VISION,
    STACK,
    TEXTS,
    VIT,
    assert_same_vectors,
    pair,
    random_bundle,
    run_card,
)
from tests.helpers import files_of_at_most, with_parts
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.config import ModelConfig, VisionConfig

MEAN_BEIT = replace(BEIT, pooling="mean", stack=replace(BEIT.stack, final_norm=False))
IN_TRAINING = replace(VIT, stack=replace(STACK, drop_path=0.1), patch_dropout=0.5)
MODELS = {  # with the class that each becomes
    "siglip": (SIGLIP, "SiglipModel"),
    "clip": (pair(CLIP_VISION, CLIP_TEXT), "CLIPModel"),
    "vit and bert": (pair(IN_TRAINING, BERT), "VisionTextDualEncoderModel"),
    "dinov2": (ModelConfig(GIANT, None), "Dinov2WithRegistersModel"),
    "mean of bert": (ModelConfig(None, replace(BERT, pooling="mean")), "BertModel"),
}
MORE_MODELS = {
    "siglip with a softmax": (with_parts(SIGLIP, "itc"), "SiglipModel"),
    "siglip's vision": (ModelConfig(SIGLIP_VISION, None), "SiglipVisionModel"),
    "clip's vision": (ModelConfig(CLIP_VISION, None), "CLIPVisionModel"),
    "plain dinov2": (ModelConfig(DINOV2, None), "Dinov2Model"),
    "vit": (ModelConfig(VIT, None), "ViTModel"),
    "beit": (with_parts(ModelConfig(BEIT, None, codebook_size=5), "mim"), "BeitModel"),
    "mean of beit": (ModelConfig(MEAN_BEIT, None), "BeitModel"),
    "bert": (ModelConfig(None, BERT), "BertModel"),
    **{
        name: (pair(vision, text), "VisionTextDualEncoderModel")
        for name, vision, text in [
            ("siglip and distilbert", SIGLIP_VISION, replace(BERT, segment=False)),
            ("dinov2 and clip", replace(GIANT, registers=0), CLIP_TEXT),
            ("beit and bert", BEIT, BERT),
        ]
    },
}


@pytest.fixture
def export(vlmo, tmp_path):
    """Stores a bundle as `ours`, and runs the command on it."""

    def run(bundle):
        write_export(bundle, tmp_path / "ours")
        return vlmo("export", tmp_path / "ours", f"--out={tmp_path}/out", "--format=transformers")

    return run


@pytest.mark.parametrize(
    "name", [*MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_MODELS)]
)
def test_transformers_gives_our_vectors(name, export, tmp_path):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    config, model_class = (MODELS | MORE_MODELS)[name]
    bundle, out = random_bundle(config), tmp_path / "out"
    code, printed = export(bundle)
    assert code == 0, printed
    assert "step 7" in printed and "step 7" in (out / "README.md").read_text()

    found = run_card(out, pictures=PICTURES, texts=TEXTS)
    assert type(found["model"]).__name__ == model_class
    assert_same_vectors(found, vlmo_jax.load(tmp_path / "ours"))
    _, loading = transformers.AutoModel.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values())  # nothing is missing, left over or of another shape
    if config.vision and config.text:
        cosines = (found["image_vectors"] @ found["text_vectors"].T).detach().numpy()
        logits = cosines * np.exp(bundle.weights["itc_log_scale"]) + bundle.weights.get(
            "itc_bias", 0
        )
        np.testing.assert_allclose(found["outputs"].logits_per_image.tolist(), logits, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS | MORE_MODELS)
def test_sentence_transformers_gives_our_vectors(name, export, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    config, _ = (MODELS | MORE_MODELS)[name]
    assert export(random_bundle(config))[0] == 0
    ours = vlmo_jax.load(tmp_path / "ours")
    found = run_card(tmp_path / "out", blocks=2, pictures=PICTURES, texts=TEXTS)
    assert isinstance(found["model"], library.SentenceTransformer)
    assert_same_vectors(found, ours)
    if config.text:  # with no option, and with no long text beside it that would pad it
        alone = library.SentenceTransformer(str(tmp_path / "out")).encode(["dog"])
        np.testing.assert_allclose(alone, ours.embed_texts(["dog"]), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["siglip", "siglip with a softmax", "clip", "dinov2", "mean of bert"]
)
def test_our_importer_reads_back_the_same_model(name, tmp_path):
    bundle = random_bundle((MODELS | MORE_MODELS)[name][0])
    assert write_transformers(bundle, tmp_path) == ()
    back = read_checkpoint(tmp_path)
    np.testing.assert_equal(back.weights, bundle.weights)
    assert back.config == bundle.config
    if bundle.tokenizer:
        assert back.tokenizer.to_json() == bundle.tokenizer.to_json()


def test_a_clip_that_squashes_comes_back_as_one(tmp_path):
    write_transformers(
        random_bundle(pair(replace(models.CLIP_VISION, crop=0.0), CLIP_TEXT)), tmp_path
    )
    assert read_checkpoint(tmp_path).config.vision.crop == 0


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (models.MOME, "it is a MoME"),
        (models.VISTA, "text in a picture"),
        (models.VIDEO, "frames of a video"),
        (pair(VIT, replace(BERT, pooling="mean")), "averages a text's tokens"),
        (ModelConfig(None, replace(BERT, dense_layers=((4, True, True),))), "dense_layers"),
        (pair(VIT, SIGLIP_TEXT), "SigLIP's own vision tower"),
        (pair(VIT, BERT, projection_bias=True), "projections have a bias"),
        (pair(VIT, replace(BERT, projection_relu=True)), "projection_relu=True"),
        (pair(VIT, replace(CLIP_TEXT, pooling="first")), "pooling='first', where CLIP has 'last'"),
        (ModelConfig(replace(VIT, projection=4), None), "no place for vision_projection"),
        (ModelConfig(replace(DINOV2, crop_to_even=True), None), "centre crop"),
    ],
)
def test_other_models_are_refused_with_the_cause(config, cause, tmp_path):
    with pytest.raises(vlmo_jax.UserError, match=f"{cause}.*--format=onnx"):
        write_transformers(random_bundle(config), tmp_path)


def test_a_field_that_the_exporter_does_not_know_is_never_ignored(tmp_path):
    @dataclass(frozen=True)
    class Later(VisionConfig):
        windowed: bool = False

    bundle = random_bundle(ModelConfig(Later(STACK, 24, 8), None))
    write_transformers(bundle, tmp_path)
    with pytest.raises(vlmo_jax.UserError, match="windowed=True"):
        config = ModelConfig(Later(STACK, 24, 8, windowed=True), None)
        write_transformers(replace(bundle, config=config), tmp_path)


def test_a_refusal_leaves_nothing(export, tmp_path):
    code, printed = export(random_bundle(models.MOME))
    assert code == 1 and "--format=onnx" in printed
    assert os.listdir(tmp_path) == ["ours"]


def test_weights_without_a_place_are_named(export):
    config = replace(SIGLIP, head_weights=(("mine/kernel", (2, 3)),))
    code, printed = export(random_bundle(config))
    assert code == 0 and "dropped    1 tensors  mine" in printed


def test_a_users_file_is_never_replaced(export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/config.json").write_text("mine")
    code, printed = export(random_bundle(SIGLIP))
    assert code == 1 and "not an empty folder" in printed
    assert (tmp_path / "out/config.json").read_text() == "mine"


def test_an_empty_folder_is_filled_and_not_replaced(export, tmp_path):
    (tmp_path / "out").mkdir()
    with chdir(tmp_path / "out"):
        assert export(random_bundle(SIGLIP))[0] == 0
        assert "config.json" in os.listdir() and not any(n[0] == "." for n in os.listdir())


def test_the_card_reads_a_transparent_picture_as_we_do(export, tmp_path):
    pytest.importorskip("transformers")
    export(random_bundle(ModelConfig(VIT, None)))
    picture = PICTURES[0].convert("RGBA")
    picture.putalpha(PICTURES[0].getchannel("R"))
    picture.save(file := tmp_path / "out/photo.jpg", "png")
    assert_same_vectors(run_card(tmp_path / "out"), vlmo_jax.load(tmp_path / "ours"), [file])


def test_without_room_it_says_so_and_leaves_nothing(vlmo, tmp_path):
    write_export(random_bundle(SIGLIP), tmp_path / "ours")
    with files_of_at_most(20_000):
        result = vlmo("export", tmp_path / "ours", f"--out={tmp_path}/out", "--format=transformers")
    assert result[0] == 1 and "no room to write" in result[1]
    assert os.listdir(tmp_path) == ["ours"]


@pytest.mark.slow
def test_it_imports_neither_torch_nor_transformers(tmp_path):
    write_export(random_bundle(SIGLIP), tmp_path / "ours")
    program = (
        "import sys, vlmo_jax.commands as commands; assert commands.main() == 0;"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    export = "export", tmp_path / "ours", f"--out={tmp_path}/out", "--format=transformers"
    subprocess.run([sys.executable, "-c", program, *export], check=True)


@pytest.mark.slow
def test_real_weights(vlmo, tmp_path):
    name = "google/siglip-base-patch16-224"
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    try:
        ours = vlmo_jax.load(name)
    except vlmo_jax.UserError as error:
        pytest.skip(f"needs the hub: {error}")
    assert vlmo("export", name, f"--out={tmp_path}/out", "--format=transformers")[0] == 0
    pictures, texts = PICTURES[:2], [*TEXTS[:3], "Zoë's </s> <eos> CAFÉ, " * 30]
    found = run_card(tmp_path / "out", pictures=pictures, texts=texts)
    assert_same_vectors(found, ours, pictures, texts)
    assert f"[{name}]" in (tmp_path / "out/README.md").read_text()
    pytest.importorskip("sentence_transformers")
    found = run_card(tmp_path / "out", blocks=2, pictures=pictures, texts=texts[:3])
    assert_same_vectors(found, ours, pictures, texts[:3])
