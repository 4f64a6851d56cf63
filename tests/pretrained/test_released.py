"""The 18 released VLMo layouts, rebuilt from their published shapes, and their file format."""

import argparse
import itertools
import os
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from tests.helpers import micro_model, random_batch, random_weights, run
from vlmo_jax import UserError
from vlmo_jax.checkpoints.bundle import Bundle, check_weights
from vlmo_jax.models.model import Model
from vlmo_jax.pretrained import importing, tokenizer_options
from vlmo_jax.pretrained.files import read_tensors
from vlmo_jax.pretrained.resize import with_text_length

SHAPES = {"base": (768, 12, 12, 10), "base_plus": (544, 24, 16, 21), "large": (1024, 24, 16, 21)}
TASKS = {  # pixels, heads, and the parameters of base, base-plus and large
    "224": (224, {"itc", "vl_itc", "itm", "mlm"}, (202_445_470, 184_980_734, 599_127_102)),
    "224_stage2": (224, {"mlm"}, (190_756_506, 176_766_874, 569_903_162)),
    "480_vqa": (480, {"vqa"}, (182_410_905, 171_249_433, 572_165_433)),
    "384_nlvr2": (384, {"nlvr2"}, (178_601_954, 168_260_290, 567_367_938)),
    "384_coco": (384, {"itc"}, (177_413_857, 167_662_433, 565_259_521)),
    "384_f30k": (384, {"itc"}, (177_413_857, 167_662_433, 565_259_521)),
}


def released(size, task):
    (d, layers, attention_heads, first_vl), (pixels, heads, _) = SHAPES[size], TASKS[task]
    grid, shapes = pixels // 16, {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    if size == "base_plus":
        shapes["transformer.pos_embed"] = (1, grid**2 + 1, d)
    else:
        shapes["relative_position_bias_table"] = (
            (2 * grid - 1) ** 2 + 397,
            layers * attention_heads,
        )
    shapes["transformer.cls_token"] = (1, 1, d)
    layer("transformer.patch_embed.proj", d, 3, 16, 16)
    layer("transformer.norm", d)
    for number in range(layers):
        block = f"transformer.blocks.{number}."
        vectors = ["attn.q_bias", "attn.v_bias"] + ["gamma_1", "gamma_2"] * (size != "base_plus")
        shapes |= {block + name: (d,) for name in vectors} | {block + "attn.qkv.weight": (3 * d, d)}
        layer(block + "attn.proj", d, d)
        layer(block + "norm1", d)
        for expert in ["text", "imag"] + ["vl"] * (number >= first_vl and "stage2" not in task):
            layer(f"{block}norm2_{expert}", d)
            layer(f"{block}mlp_{expert}.fc1", 4 * d, d)
            layer(f"{block}mlp_{expert}.fc2", d, 4 * d)
    rows = {"word": 30_522, "position": 196 if "stage2" in task else 40, "token_type": 2}
    shapes |= {f"text_embeddings.{name}_embeddings.weight": (n, d) for name, n in rows.items()}
    layer("text_embeddings.LayerNorm", d)
    shapes["token_type_embeddings.weight"] = (2 + ("nlvr2" in heads), d)
    layer("pooler.dense", d, d)
    if "mlm" in heads:
        layer("mlm_score.transform.dense", d, d)
        layer("mlm_score.transform.LayerNorm", d)
        shapes |= {"mlm_score.decoder.weight": (30_522, d), "mlm_score.bias": (30_522,)}
    if "itm" in heads:
        layer("itm_score.fc", 2, d)
    for vl in [""] * ("itc" in heads) + ["vl_"] * ("vl_itc" in heads):
        shapes |= {f"itc_{vl}{side}_proj.fc.weight": (d, d) for side in ("image", "text")}
        shapes[f"logit_{vl}scale"] = ()
    for head, inputs, classes in [("vqa", d, 3129), ("nlvr2", 2 * d, 2)]:
        if head in heads:
            layer(f"{head}_classifier.0", 2 * d, inputs)
            layer(f"{head}_classifier.1", 2 * d)
            layer(f"{head}_classifier.3", classes, 2 * d)
    return {key: np.broadcast_to(np.float32(0), shape) for key, shape in shapes.items()}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "size", ["base", *(pytest.param(s, marks=pytest.mark.slow) for s in ("base_plus", "large"))]
)
def test_size_resolution_and_task_are_inferred(size, task, tmp_path, monkeypatch):
    tensors, (pixels, heads, counts) = released(size, task), TASKS[task]
    assert sum(tensor.size for tensor in tensors.values()) == counts[list(SHAPES).index(size)]
    monkeypatch.setattr(importing, "read_tensors", lambda path: tensors)
    monkeypatch.setattr(tokenizer_options, "fetch_tokenizer", lambda name, length: None)
    (answers := tmp_path / "answers.txt").write_text("\n".join(map(str, range(3129))))

    config = importing.import_file(tmp_path / "released.pt", str(answers)).config
    stack = config.vision.stack
    assert (stack.width, stack.layers, stack.heads) == SHAPES[size][:3]
    assert (config.vision.image_size, set(config.heads)) == (pixels, heads - {"itc", "vl_itc"})
    assert (config.dual_encoder, config.second_pair) == ("itc" in heads, "vl_itc" in heads)
    assert config.text.length == (196 if "stage2" in task else 40)
    if "vqa" in heads:
        with pytest.raises(UserError, match=r"3129 answer classes.*--answers"):
            importing.import_file(tmp_path / "released.pt")


def test_a_pickles_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with zipfile.ZipFile(tmp_path / "x.pt", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps({"config": Payload()}))
    assert read_tensors(tmp_path / "x.pt") == {}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("nest", ["state_dict", "model", "module", "model_state_dict", "ours"])
def test_a_trainers_checkpoint(nest, tmp_path):
    torch = pytest.importorskip("torch")
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": base.T[1:, ::2], "scalar": base[1, 1].half(), "p": torch.nn.Parameter(base)}
    saved = {f"module.{key}": tensor for key, tensor in tensors.items()}
    extras = {"args": argparse.Namespace(lr=1), "best": np.float64(3), "seen": {1, 2}}
    torch.save({nest: saved, **extras}, tmp_path / "x.pt")
    expected = {key: tensor.detach().numpy() for key, tensor in tensors.items()}
    np.testing.assert_equal(read_tensors(tmp_path / "x.pt"), expected)


def test_a_file_of_several_models_gives_the_usual_one_or_is_refused(tmp_path):
    torch = pytest.importorskip("torch")
    first, second = ({"w": torch.tensor(value)} for value in (1.0, 2.0))
    torch.save({"ema": second, "model_state_dict": first}, tmp_path / "x.pt")
    assert read_tensors(tmp_path / "x.pt") == {"w": 1.0}
    torch.save({"teacher": second, "student": first}, tmp_path / "x.pt")
    with pytest.raises(UserError, match="under 'teacher' and 'student'"):
        read_tensors(tmp_path / "x.pt")


def test_mapped_tensors_are_those_that_safetensors_reads(tmp_path):
    rng, file = np.random.default_rng(0), tmp_path / "x.safetensors"
    layouts = itertools.product(["f8", "f4", "f2", "i8", "u1", "?"], [(), (0, 2), (3,), (3, 5)])
    tensors = {f"{kind}{shape}": np.array(9 * rng.random(shape), kind) for kind, shape in layouts}
    safetensors.numpy.save_file(tensors, file)
    np.testing.assert_equal(read_tensors(file), safetensors.numpy.load_file(file))
    file.write_bytes(file.read_bytes() + b"\0")  # which would shift every tensor
    with pytest.raises(UserError, match="Cannot read"):
        read_tensors(file)


@pytest.mark.parametrize("name", ["x.pt", "x.safetensors"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"<html>not found</html>")
    with pytest.raises(UserError, match=name):
        read_tensors(tmp_path / name)


@pytest.mark.parametrize("length", [5, 12])
def test_another_text_length_reads_short_texts_as_before(length):
    config = micro_model()
    config = replace(config, text=replace(config.text, absolute_positions=True, relative_span=8))
    old = Bundle(config, random_weights(config))
    new = with_text_length(old, length)
    check_weights(new.config, new.weights, "resized")
    tokens, lengths = random_batch(config, 2)["tokens"][:, :5], np.array([5, 3])
    vectors = [
        run(
            Model(each.config),
            unflatten_dict(each.weights, sep="/"),
            "encode_text",
            np.pad(tokens, ((0, 0), (0, each.config.text.length - 5))),
            lengths,
        )
        for each in (old, new)
    ]
    np.testing.assert_allclose(*vectors, atol=1e-6)
