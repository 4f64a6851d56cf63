"""A family's table, in both directions."""

import numpy as np

from vlmo_jax.pretrained import importer
from vlmo_jax.pretrained.exporter import Exporter
from vlmo_jax.pretrained.table import stacked_attention, under

TABLE = under("stack/layer_{n}/", "blocks.{n}.", stacked_attention("qkv", "proj"))
OURS = "stack/layer_3/attention/"
THEIRS = {
    "blocks.3.qkv.weight": np.arange(12, dtype="f4").reshape(6, 2),
    "blocks.3.qkv.bias": np.float32([1, 2, 3, 4, 5, 6]),
}


def imported(monkeypatch, biases):
    """By a model that is only these projections."""
    shapes = {f"{OURS}{name}/kernel": (2, 2) for name in ("query", "key", "value")}
    shapes |= {f"{OURS}{name}/bias": (2,) for name in biases}
    monkeypatch.setattr(importer, "weight_shapes", lambda config: shapes)
    monkeypatch.setattr(importer, "check_weights", lambda *_: None)
    file = importer.Importer(THEIRS, "test")
    file.table |= TABLE
    return file.finish(None).weights


def exported(weights):
    out = Exporter(dict(weights), None)
    out.move(TABLE)
    assert not out.left
    return out.tensors


def test_a_bias_on_the_keys_is_kept_where_the_model_has_one(monkeypatch):
    weights = imported(monkeypatch, ["query", "key", "value"])
    assert weights[f"{OURS}key/bias"].tolist() == [3, 4]
    assert weights[f"{OURS}key/kernel"].tolist() == [[4, 6], [5, 7]]
    np.testing.assert_equal(exported(weights), THEIRS)


def test_elsewhere_it_is_dropped_and_written_as_zeros(monkeypatch):
    weights = imported(monkeypatch, ["query", "value"])
    assert f"{OURS}key/bias" not in weights
    assert exported(weights)["blocks.3.qkv.bias"].tolist() == [1, 2, 0, 0, 5, 6]
