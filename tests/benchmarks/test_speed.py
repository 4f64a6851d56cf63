import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict

from benchmarks.sides import TEXT_LENGTH, VOCABULARY, Shape, pairs
from tests.helpers import ROOT, model_of, random_weights
from vlmo_jax.objectives.loss import total_loss

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

RENAMED = {
    r"^stack/layer_": "layers.",
    r"^stack/|^patch_embedding/|attention/": "",
    r"^word_embedding/norm": "word_norm",
    r"^word_embedding/words": "words/weight",
    r"^word_embedding/": "",
    r"mlm_head/hidden": "mlm_head/0",
    r"mlm_head/norm": "mlm_head/2",
    r"mlm_head/out": "mlm_head/3",
    r"/(kernel|scale)$": "/weight",
    "/": ".",
}


def as_torch(weights):
    state = {}
    for path, weight in weights.items():
        name = path
        for pattern, replacement in RENAMED.items():
            name = re.sub(pattern, replacement, name)
        state[name] = weight.T if path.endswith("kernel") else weight
    for prefix in [name.removesuffix("query.bias") for name in state if "query.bias" in name]:
        state[f"{prefix}key.bias"] = 0 * state[f"{prefix}query.bias"]
        for kind in ("weight", "bias"):
            parts = [state.pop(f"{prefix}{part}.{kind}") for part in ("query", "key", "value")]
            state[f"{prefix}qkv.{kind}"] = np.concatenate(parts)
    tables = [state.pop(f"relative_bias.{name}") for name in ("image", "cross", "text")]
    state["table"] = np.concatenate(tables)
    state["patch.weight"] = state["patch.weight"].reshape(-1, 16, 16, 3).transpose(0, 3, 1, 2)
    return {name: torch.tensor(weight) for name, weight in state.items()}


def test_the_pytorch_peer_computes_our_loss_and_gradient():
    """With two rows, each is the other's only negative."""
    from benchmarks.sides import ours, torch_vlmo

    shape = Shape(batch=2, width=16, layers=2, pixels=32)
    config, batch = ours.vlmo_config(shape, drop_path=0.0), pairs(shape, VOCABULARY, TEXT_LENGTH)
    weights, peer = random_weights(config), torch_vlmo.Vlmo(shape, drop_path=0.0)
    peer.load_state_dict(as_torch(weights) | {"index": peer.index})
    (expected := peer({name: torch.tensor(x) for name, x in batch.items()})).backward()

    def loss(weights):
        params = unflatten_dict(weights, sep="/")
        return total_loss(params, model_of(config), ours.PRETRAINING, batch, jax.random.key(0))[0]

    value, gradient = jax.jit(jax.value_and_grad(loss))(weights)
    assert value == pytest.approx(expected.item(), abs=1e-4)
    for name, leaf in as_torch(jax.tree.map(np.asarray, gradient)).items():
        np.testing.assert_allclose(leaf, peer.get_parameter(name).grad, atol=1e-4, err_msg=name)


def test_every_row_runs(tmp_path):
    small = "--width=16 --layers=1 --pixels=32 --batch_size=2 --rounds=1 --seconds=0.01"
    command = [sys.executable, ROOT / "benchmarks/speed.py", f"--output={tmp_path}/rows.json"]
    subprocess.run([*command, *small.split()], check=True)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert len(rows) == 5 and all(row["ratio"] == row["ours"] / row["peer"] > 0 for row in rows)
