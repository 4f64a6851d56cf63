"""Real models from the hub, from raw pictures and texts to vectors, against their libraries."""

import os

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import vlmo_jax
from tests.helpers import REFERENCE, noise_picture
from tests.pretrained.test_transformers import torch, transformers
from vlmo_jax.storage.hub import local_or_hub

pytestmark = pytest.mark.slow

PICTURE = noise_picture(size=(15, 11)).resize((301, 230))
TEXTS = ["A Dog Runs on the Beach.", "zwei Kinder spielen Fußball", "一只猫, café 42"]


def downloaded(name):
    try:
        return local_or_hub(name, "*.json", "*.txt", "*.safetensors")
    except vlmo_jax.UserError as error:
        pytest.skip(str(error))


def their_model(folder):
    return transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)


def assert_same(ours, theirs):
    difference = np.abs(ours - torch.nn.functional.normalize(theirs).numpy()).max()
    print(f"The largest difference is {difference:.1e}.")
    assert difference < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        "google/siglip2-base-patch16-224",
        pytest.param(
            "google/siglip-so400m-patch14-384",
            marks=pytest.mark.skipif(
                not os.environ.get("VLMO_TEST_LARGE"),
                reason="it downloads 3.5 GB; set VLMO_TEST_LARGE=1",
            ),
        ),
    ],
)
def test_siglip(name):
    folder = downloaded(name)
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(folder)(PICTURE)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    # SigLIP 2's authors have their users do this.
    ids = tokenizer([text.lower() for text in TEXTS], padding="max_length", max_length=64)
    theirs = their_model(folder)(
        input_ids=torch.tensor(ids.input_ids),
        pixel_values=torch.tensor(np.stack(pixels.pixel_values)),
    )

    model = vlmo_jax.load(name)
    pictures, texts = model.embed_images(PICTURE), model.embed_texts(TEXTS)
    assert_same(pictures, theirs.image_embeds)
    assert_same(texts, theirs.text_embeds)
    bound = model.module.bind({"params": model.params})
    logits = pictures @ texts.T * bound.inverse_temperature() + bound.logit_bias()
    np.testing.assert_allclose(logits, theirs.logits_per_image.numpy(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("name", ["ViT-B-16-SigLIP", "ViT-B-16-SigLIP2"])
def test_siglip_in_open_clips_form(name):
    """Against what open_clip computed, since it is not installed."""
    model = vlmo_jax.load(downloaded(f"timm/{name}"), dtype="float32")
    theirs = np.load(REFERENCE / "open_clip" / f"{name}.npz")
    pictures = [Image.fromarray(theirs[key]) for key in ("tall", "small")]
    assert_same(model.embed_images(pictures), torch.tensor(theirs["image_vectors"]))
    assert_same(model.embed_texts(theirs["texts"].tolist()), torch.tensor(theirs["text_vectors"]))


def test_dinov2_with_registers():
    folder = downloaded(name := "facebook/dinov2-with-registers-small")
    pixels = transformers.BitImageProcessorPil.from_pretrained(folder)(PICTURE, return_tensors="pt")
    theirs = their_model(folder)(**pixels).pooler_output
    assert_same(vlmo_jax.load(name).embed_images(PICTURE), theirs)


def hidden_states(folder, texts, length):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
    hidden = their_model(folder)(inputs.input_ids, inputs.attention_mask).last_hidden_state
    return hidden, inputs.attention_mask[..., None]


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_roberta(name):
    hidden, _ = hidden_states(downloaded(name), TEXTS, 512)
    assert_same(vlmo_jax.load(name).embed_texts(TEXTS), hidden[:, 0])


def test_a_sentence_encoder_with_a_dense_module():
    folder = downloaded(name := "sentence-transformers/distiluse-base-multilingual-cased-v2")
    texts = [*TEXTS, "longer than it reads " * 50]
    hidden, mask = hidden_states(folder, texts, 128)
    dense = {k: torch.tensor(v) for k, v in load_file(folder / "2_Dense/model.safetensors").items()}
    mean = (hidden * mask).sum(1) / mask.sum(1)
    theirs = torch.tanh(mean @ dense["linear.weight"].T + dense["linear.bias"])
    assert_same(vlmo_jax.load(name).embed_texts(texts), theirs)
