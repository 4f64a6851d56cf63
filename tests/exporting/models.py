"""Tiny models of each layout with random weights, and a way to run the program in a model card."""

import re
from contextlib import chdir
from dataclasses import replace

import numpy as np

from tests.helpers import MICRO, noise_picture, random_weights, vlmo
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.models.config import (
    ModelConfig,
    RotaryConfig,
    SceneTextConfig,
    StackConfig,
    TextConfig,
    VisionConfig,
)
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

TEXTS = ["A Dog on the BEACH", "dog", "", "a [SEP] dog", "Zoë's " + "dog on the beach " * 9]
PICTURES = [
    noise_picture(0, (61, 37)),
    noise_picture(1, (40, 91)),
    noise_picture(2, (24, 24)).convert("L"),
    noise_picture(3, (9, 12)).convert("P"),
]
WORDS = learn_tokenizer(["a dog on the beach", "[sep] exit"], 40, length=12)

STACK = StackConfig(width=16, layers=2, heads=2, mlp_width=32, norm_eps=1e-5)
VIT = VisionConfig(STACK, 24, 8, resampling="bilinear", mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
DINOV2 = replace(VIT, stack=replace(STACK, layer_scale=1.0), crop=24 / 27, resampling="bicubic")
GIANT = replace(DINOV2, stack=replace(DINOV2.stack, activation="swiglu", mlp_width=48), registers=2)
BEIT = replace(DINOV2, absolute_positions=False, relative_bias=True, crop=0.0)
CLIP_STACK = replace(STACK, activation="quick_gelu")
CLIP_VISION = replace(VIT, stack=CLIP_STACK, patch_bias=False, embedding_norm=True, crop=1.0)
SIGLIP_STACK = replace(STACK, activation="gelu_tanh")
SIGLIP_VISION = VisionConfig(SIGLIP_STACK, 27, 8, class_token=False, pooling="attention")
ROTARY = RotaryConfig(100.0, span=5.0, shift=1.0)
DINOV3 = replace(GIANT, absolute_positions=False, rotary=ROTARY, float_pixels=True)
PERCEPTION = replace(
    VIT, stack=replace(STACK, key_bias=True), rotary=ROTARY, pooling="attention", pool_heads=4
)

BERT_STACK = StackConfig(12, 2, 3, 20, post_norm=True, final_norm=False, norm_eps=1e-12)
BERT = TextConfig(BERT_STACK, vocab_size=50, length=12)
LAST = {"segment": False, "embedding_norm_eps": 0.0, "pooling": "last"}
CLIP_TEXT = replace(BERT, stack=replace(CLIP_STACK, causal=True), **LAST)
SIGLIP_TEXT = replace(BERT, stack=replace(SIGLIP_STACK, width=12), mask_padding=False, **LAST)


def pair(vision, text, **options):
    vision, text = (replace(side, projection=10, **options) for side in (vision, text))
    return ModelConfig(vision, text, dual_encoder=True)


SIGLIP = ModelConfig(
    SIGLIP_VISION,
    replace(SIGLIP_TEXT, projection=16, projection_bias=True),
    dual_encoder=True,
    logit_bias=True,
)
MOME = vlmo(MICRO, 16, 50, 12)
VIDEO = pair(replace(VIT, stack=replace(STACK, time_layers=2, frames=3)), BERT)
VISTA = replace(
    pair(VIT, BERT),
    fusion_vector=True,
    scene_text=SceneTextConfig(replace(BERT, length=6), layers=1, gated=True, ranking="switch"),
)
LATE_FUSION = replace(
    SIGLIP,
    logit_bias=False,
    fusion_vector=True,
    scene_text=SceneTextConfig(SIGLIP.text, layers=0, ranking="switch", prompt="on the", gain=0.4),
)


def random_bundle(config, seed=0, step=7):
    weights = random_weights(config, seed)
    weights |= {path: weight + 1 for path, weight in weights.items() if path.endswith("/scale")}
    return Bundle(config, weights, WORDS if config.text else None, step=step)


def run_card(folder, blocks=1, **given):
    """Runs the card's first blocks with `given` in place of its inputs. Gives their variables."""
    found = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    program = "".join(found[:blocks])
    for name in given:
        program = re.sub(rf"(?m)^{name} = .*$", "", program)
    with chdir(folder):
        exec(program, given)
    return given


def assert_same_vectors(found, model, pictures=PICTURES, texts=TEXTS, **options):
    """`found` are the variables of a card's program."""
    expected = {}
    if model.module.config.vision:
        expected["image_vectors"] = model.embed_images(pictures, **options)
    if model.module.config.text:
        expected["text_vectors"] = model.embed_texts(texts)
    for name, vectors in expected.items():
        np.testing.assert_allclose(found[name].tolist(), vectors, rtol=0, atol=1e-4, err_msg=name)
