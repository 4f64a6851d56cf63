"""Parity with the authors' code. Every size comes from a fixture's config.json."""

import json
import shutil
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file

from tests.helpers import REFERENCE, given_negatives, model_of, on_pixels, run
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models import relative_bias
from vlmo_jax.models.block import Block
from vlmo_jax.objectives.contrastive import draw_negatives
from vlmo_jax.objectives.itm import Negatives
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.objectives.mlm import masked_word_logits
from vlmo_jax.objectives.nlvr2 import both_pictures, truth_logits
from vlmo_jax.objectives.vqa import answer_logits
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pretrained.families import vlmo
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.resize import with_image_size

pytestmark = pytest.mark.reference
FOLDERS = sorted(path.parent for path in REFERENCE.glob("vlmo_*/config.json"))


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5)


class Fixture:
    def __init__(self, folder):
        self.folder = folder
        self.sizes = json.loads((folder / "config.json").read_text())
        self.arrays = dict(np.load(folder / "tensors.npz"))
        self.tensors = load_file(folder / "weights.safetensors")
        self.bundle = self.convert(self.tensors)
        self.frames = self["images"][:, None]
        self.text = self["text_ids"], self["text_mask"].sum(axis=1)
        self.image_tokens = self.bundle.config.vision.tokens
        self.keys = jax.random.split(jax.random.key(0), len(self.frames))

    def __getitem__(self, name):
        return self.arrays[name]

    def convert(self, tensors):
        file = Importer(tensors, self.folder)
        config = vlmo.infer_config(file, self.sizes)
        if "vqa" in config.heads:
            config = replace(config, answers=tuple(map(str, range(self.sizes["vqa_answers"]))))
        vlmo.convert(file, config)
        return file.finish(config)

    def run(self, method, *inputs, bundle=None):
        bundle = bundle or self.bundle
        return run(
            model_of(bundle.config), unflatten_dict(bundle.weights, sep="/"), method, *inputs
        )

    def loss(self, weights, batch, bundle=None, gradient=False):
        bundle = bundle or self.bundle
        matching = given_negatives(self.negatives)
        config = LossConfig(tuple(weights.items()), (matching,), mask_duplicates=False)

        def loss(params):
            model, key = model_of(bundle.config), jax.random.key(0)
            return total_loss(params, model, config, batch, key)

        function = jax.value_and_grad(loss, has_aux=True) if gradient else loss
        return jax.jit(function)(unflatten_dict(bundle.weights, sep="/"))

    @cached_property
    def finetuned(self):
        return self.convert(self.tensors | load_file(self.folder / "finetune_heads.safetensors"))

    @property
    def negatives(self):
        valid = np.ones(len(self.frames), bool)
        return Negatives(
            *map(jax.numpy.array, [self["neg_image_index"], self["neg_text_index"], valid])
        )

    @property
    def batch(self):
        return jax.device_put(
            {
                "frames": self.frames,
                "tokens": self.text[0],
                "lengths": self.text[1],
                "masked_tokens": self["mlm_ids"],
                "masked_positions": np.indices(self["mlm_ids"].shape)[1],
                "masked_labels": self["mlm_labels"],
            }
        )

    def text_first(self, array, axis=1):
        return np.roll(array, -self.image_tokens, axis)


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def ref(request):
    return Fixture(request.param)


def test_sizes_are_read_off_the_tensors(ref):
    vision, text, sizes = ref.bundle.config.vision, ref.bundle.config.text, ref.sizes
    stack = vision.stack
    assert (stack.width, stack.layers) == (sizes["width"], sizes["layers"])
    assert stack.layers - stack.vl_layers == sizes["vl_start_layer"]
    assert (vision.image_size, vision.patch_size) == (sizes["image_size"], sizes["patch_size"])
    assert (text.vocab_size, text.length) == (sizes["vocab_size"], sizes["max_text_len"])
    assert vision.relative_bias == sizes["relative_position_bias"]
    assert bool(stack.layer_scale) == sizes["layer_scale"]
    assert list(ref.bundle.unused) == [
        name.replace("text_embeddings.", "text.") for name in sizes["parameters_without_gradient"]
    ]


@pytest.mark.parametrize(
    "folder", [f for f in FOLDERS if "index_joint" in np.load(f / "tensors.npz")]
)
def test_bias_indices(folder):
    ref = Fixture(folder)
    grid, length = ref.bundle.config.vision.grid, ref.sizes["max_text_len"]
    span = ref.sizes["text_table_len"]
    assert ref.bundle.config.text.relative_span == span
    np.testing.assert_array_equal(relative_bias.image_index(grid), ref["index_image"])
    text = relative_bias.text_index(length, span) + relative_bias.image_rows(grid) + 2
    np.testing.assert_array_equal(text, ref["index_text"])
    joint = relative_bias.joint_index(grid, length, span)
    np.testing.assert_array_equal(ref.text_first(joint, axis=(0, 1)), ref["index_joint"])


def test_single_passes(ref):
    close(ref.run("visual_tokens", ref.frames), ref["image_hidden"])
    close(ref.run("text_tokens", *ref.text), ref["text_hidden"])


def test_fused_pass_layer_by_layer(ref):
    def fuse(params):
        return model_of(ref.bundle.config).apply(
            {"params": params},
            ref.frames,
            *ref.text,
            method="fuse",
            capture_intermediates=lambda module, _: isinstance(module, Block),
        )

    fused, captured = jax.jit(fuse)(unflatten_dict(ref.bundle.weights, sep="/"))
    for layer, expected in enumerate(ref["fused_layers"][1:]):
        (ours,) = captured["intermediates"]["stack"][f"layer_{layer}"]["__call__"]
        close(ref.text_first(ours), expected)
    close(fused[:, : ref.image_tokens], ref["fused_image"])
    close(fused[:, ref.image_tokens :], ref["fused_text"])
    close(ref.run(pooled, ref.frames, *ref.text), ref["fused_pooled"])


def test_both_contrastive_heads(ref):
    visual = ref.run(lambda model, frames: model.vision_tower(frames, second_pair=True), ref.frames)
    text = ref.run(lambda model, *text: model.text_tower(*text, second_pair=True), *ref.text)
    for pair, (head, name) in enumerate([("itc", "itc"), ("vl_itc", "itc_vl")]):
        close(visual[pair], ref[f"{name}_image"])
        close(text[pair], ref[f"{name}_text"])
        scale = np.exp(ref.bundle.weights[f"{head}_log_scale"])
        close(scale * visual[pair] @ text[pair].T, ref[f"{name}_logits"])


def test_negatives_are_drawn_with_the_releases_weights(ref):
    rows, draws = len(ref.frames), 20_000
    keys = jax.random.split(jax.random.key(0), (draws, rows))
    for logits, name in [(ref["itc_logits"], "text"), (ref["itc_logits"].T, "image")]:
        drawn = jax.vmap(draw_negatives, (0, None, None))(keys, logits, ~np.eye(rows, dtype=bool))
        weights = ref[f"neg_{name}_weights"]
        shares = np.eye(rows)[drawn].mean(axis=0)
        np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=0.015)


@on_pixels
def pooled(model, *sides):
    return model.fusion.pooled(*sides)


def masked_words(model, frames, *text):
    return masked_word_logits(
        model, None if frames is None else model.fusion.picture(frames), *text
    )


def truth(model, frames, *text):
    pictures = both_pictures(model, Batch({"frames": frames}))
    return truth_logits(model, pictures, model.fusion.text(*text))


def test_itm_and_mlm_logits(ref):
    batch, matching = Batch(ref.batch), given_negatives(ref.negatives)
    mined = matching.mine(model_of(ref.bundle.config), {}, batch, ref.keys)
    logits = ref.run(
        lambda model, *inputs: matching.logits(model, *inputs), batch | mined, ref.keys
    )
    close(logits.swapaxes(0, 1).reshape(-1, 2), ref["itm_logits"])
    masked = batch["masked_tokens"], batch["lengths"], batch["masked_positions"]
    close(ref.run(masked_words, ref.frames, *masked), ref["mlm_logits"])
    close(ref.run(masked_words, None, *masked), ref["text_mlm_logits"])


def test_pretraining_losses_and_every_gradient(ref):
    weights = {"itc": 1.0, "itm": 1.0, "mlm": ref.sizes["mlm_loss_weight"]}
    (total, terms), gradients = ref.loss(weights, ref.batch, gradient=True)
    close(total, ref["loss_total"])
    for name, weight in weights.items():
        close(weight * terms[name], ref[f"loss_{name}"])

    theirs = load_file(ref.folder / "gradients.safetensors")
    expected, ours = ref.convert(theirs).weights, flatten_dict(gradients, sep="/")
    assert ours.keys() == expected.keys()
    for path, gradient in expected.items():
        assert np.abs(ours[path] - gradient).max() <= 1e-4 * np.abs(gradient).max(), path
    # The import leaves out nothing that has a gradient.
    assert sum(map(np.count_nonzero, expected.values())) == sum(
        map(np.count_nonzero, theirs.values())
    )


def test_stage_2_loss(ref):
    batch = {name: array for name, array in ref.batch.items() if name != "frames"}
    close(ref.loss({"mlm": 1.0}, batch)[0], ref["loss_text_mlm"])


def test_retrieval_loss(ref):
    others = ("itc_vl", "logit_vl", "itm_score", "mlm_score")
    bundle = ref.convert({k: v for k, v in ref.tensors.items() if not k.startswith(others)})
    assert bundle.config.dual_encoder and not bundle.config.second_pair and not bundle.config.heads
    close(ref.loss({"itc": 1.0}, ref.batch, bundle)[0], ref["loss_retrieval"])


def test_vqa(ref):
    close(
        ref.run(on_pixels(answer_logits), ref.frames, *ref.text, bundle=ref.finetuned),
        ref["vqa_logits"],
    )
    batch = ref.batch | {"answer_scores": ref["vqa_targets"]}
    close(ref.loss({"vqa": 1.0}, batch, ref.finetuned)[0], ref["loss_vqa"])


def test_nlvr2(ref):
    frames = np.stack([ref["images"], ref["nlvr2_second_images"]], axis=1)
    close(ref.run(truth, frames, *ref.text, bundle=ref.finetuned), ref["nlvr2_logits"])
    batch = ref.batch | {"frames": frames, "label": ref["nlvr2_labels"]}
    close(ref.loss({"nlvr2": 1.0}, batch, ref.finetuned)[0], ref["loss_nlvr2"])


def test_new_resolution(ref):
    bundle = with_image_size(ref.bundle, ref.sizes["resized_image_size"])
    if ref.sizes["relative_position_bias"]:
        parts = [bundle.weights[f"relative_bias/{name}"] for name in ("image", "cross", "text")]
        table = np.concatenate(parts)
        close(table.reshape(len(table), -1), ref["resized_bias_table"])
    else:
        close(bundle.weights["patch_embedding/positions"], ref["resized_pos_embed"][0])
    frames = ref["resized_images"][:, None]
    close(ref.run("visual_tokens", frames, bundle=bundle), ref["resized_image_hidden"])
    close(ref.run("encode_visual", frames, bundle=bundle), ref["resized_itc_image"])
    fused = ref.run("fuse", frames, *ref.text, bundle=bundle)
    close(fused[:, bundle.config.vision.tokens :], ref["resized_fused_text"])
    close(ref.run(pooled, frames, *ref.text, bundle=bundle), ref["resized_fused_pooled"])


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("vlmo_*/weights_fp16.pt")))
def test_a_bare_float16_file_gives_the_same_model(path, tmp_path):
    bundle, expected = read_checkpoint(shutil.copy(path, tmp_path)), Fixture(path.parent).bundle
    assert bundle.config == expected.config
    np.testing.assert_equal(bundle.weights, expected.weights)
