"""`vlmo_jax.export`."""

import numpy as np
import pytest

import vlmo_jax
from tests.exporting.models import SIGLIP, random_bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.exporting.export import export
from vlmo_jax.inference.sources import read_checkpoint


@pytest.mark.parametrize("format", ["vlmo", "transformers"])
def test_a_loaded_model_is_exported_as_its_checkpoint_is(format, tmp_path):
    write_export(bundle := random_bundle(SIGLIP), tmp_path / "first")
    exported = export(vlmo_jax.load(tmp_path / "first"), str(tmp_path / "out"), format=format)
    np.testing.assert_equal(read_checkpoint(exported).weights, bundle.weights)
    assert "holds step 7" in str(exported)


def test_loaded_models_can_be_mixed(tmp_path):
    write_export(bundle := random_bundle(SIGLIP), tmp_path / "start")
    start = vlmo_jax.load(tmp_path / "start")
    tuned = start.with_params(start.params | {"itc_bias": bundle.weights["itc_bias"] + 4})
    mixed = read_checkpoint(export(tuned, tmp_path / "out", mix_with=start, mix=0.25))
    assert mixed.weights["itc_bias"] == pytest.approx(bundle.weights["itc_bias"] + 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"format": "onx"}, "Did you mean 'onnx'"),
        ({"int8": True}, "needs --format=onnx"),
        ({"mix_with": "start", "mix": "half"}, "from 0 to 1"),
        ({"scores": {"r1": 3}}, "a title"),
        ({"model": {"kernel": 1}}, "not a dict"),
    ],
)
def test_mistakes(arguments, words, tmp_path):
    with pytest.raises(vlmo_jax.UserError, match=words):
        export(**{"model": "absent", "out": tmp_path / "out"} | arguments)
    assert not any(tmp_path.iterdir())
