import os
import pickle

import numpy as np
import pytest

from vlmo_jax import UserError
from vlmo_jax.pretrained.families import vista
from vlmo_jax.pretrained.files import read_tensors
from vlmo_jax.pretrained.importer import Importer


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_arrays_come_back_in_any_layout(tmp_path, protocol):
    values = np.random.default_rng(0).normal(size=(3, 5))
    arrays = {"c": values.astype("f4"), "fortran": values.T, "big": values.astype(">f2")}
    (file := tmp_path / "a.pdparams").write_bytes(pickle.dumps(arrays | {"names": {}}, protocol))
    np.testing.assert_equal(read_tensors(file), arrays)


def test_a_pickle_runs_no_code(tmp_path):
    class Eager:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (file := tmp_path / "a.pdparams").write_bytes(pickle.dumps({"a": Eager()}))
    with pytest.raises(UserError, match=r"asks to run \w+\.mkdir"):
        read_tensors(file)
    assert not (tmp_path / "ran").exists()


def test_vista_s_is_inferred_from_its_shapes():
    shapes = {f"{name}_projection.weight": (384, 256) for name in ("image", "fusion")}
    shapes["text_projection.weight"] = (256, 256)

    def module(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[-1:]})

    module("ocr_pos_projection", 4, 256)
    vit = "image_cls.backbone."
    shapes |= {
        vit + name: (1, 1, 384) for name in ("cls_token", "fusion_token", "fusion_pos_embed")
    }
    shapes |= {vit + "pos_embed": (1, 197, 384), vit + "token_type_embeddings.weight": (3, 384)}
    shapes[vit + "patch_embed.proj.weight"] = (384, 3, 16, 16)
    shapes[vit + "patch_embed.proj.bias"] = (384,)
    module(vit + "scene_text_feature_embeddings", 256, 384)
    module(vit + "norm", 384)
    block = {"norm1": (384,), "norm2": (384,), "attn.qkv": (384, 1152), "attn.proj": (384, 384)}
    for name, shape in (block | {"mlp.fc1": (384, 1536), "mlp.fc2": (1536, 384)}).items():
        for blocks, layers in {"blocks": 12, "scene_text_fusion_blocks": 4}.items():
            for n in range(layers):
                module(f"{vit}{blocks}.{n}.{name}", *shape)
    layer = {f"self_attn.{name}_proj": (256, 256) for name in ("q", "k", "v", "out")}
    layer |= {"linear1": (256, 1024), "linear2": (1024, 256), "norm1": (256,), "norm2": (256,)}
    for bert in ("text_model", "scene_text_model"):
        for table, rows in {"word": 30522, "position": 512, "token_type": 2}.items():
            shapes[f"{bert}.embeddings.{table}_embeddings.weight"] = (rows, 256)
        module(f"{bert}.embeddings.layer_norm", 256)
        module(f"{bert}.pooler.dense", 256, 256)
        for name, shape in layer.items():
            for n in range(4):
                module(f"{bert}.encoder.layers.{n}.{name}", *shape)

    tensors = {key: np.broadcast_to(np.float32(0), shape) for key, shape in shapes.items()}
    assert sum(tensor.size for tensor in tensors.values()) == 51_468_672
    file = Importer(tensors, "ViSTA-S")
    config = file.finish(vista.convert(file, {})).config
    assert (config.vision.image_size, config.vision.stack.heads) == (224, 6)
    assert (config.text.length, config.text.stack.heads) == (40, 4)
    assert (config.scene_text.encoder.length, config.scene_text.layers) == (30, 4)
