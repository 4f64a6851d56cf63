"""Against Frozen-in-Time's own code."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tests.helpers import REFERENCE, run
from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.recall import recalls
from vlmo_jax.evaluation.similarity import sides
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pretrained.resize import with_frames

pytestmark = pytest.mark.reference
FOLDER = REFERENCE / "space_time"
TOLERANCE = json.loads((FOLDER / "config.json").read_text(encoding="utf-8"))["tolerance"]
REF = dict(np.load(FOLDER / "tensors.npz"))
TEXTS = {"tokens": REF["input_ids"], "lengths": REF["attention_mask"].sum(axis=1)}
MATCHING = LossConfig((("itc", 2.0),), mask_duplicates=False)


def close(actual, expected):
    np.testing.assert_allclose(
        actual, expected, TOLERANCE["forward_rtol"], TOLERANCE["forward_atol"]
    )


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def encode(bundle, method, *inputs):
    return run(Model(bundle.config), unflatten_dict(bundle.weights, sep="/"), method, *inputs)


def loss(params, bundle, frames):
    batch = TEXTS | {"frames": REF[f"clips_{frames}f"]}
    return total_loss(params, Model(bundle.config), MATCHING, batch, jax.random.key(0))[0]


@pytest.fixture(scope="module")
def bundle():
    return read_checkpoint(FOLDER / "weights.safetensors")


@pytest.mark.parametrize("frames", [1, 2, 4])
def test_embeddings_and_loss(bundle, frames):
    texts = encode(bundle, "encode_text", *TEXTS.values())
    videos = encode(bundle, "encode_visual", REF[f"clips_{frames}f"])
    close(texts, unit(REF["text_embeddings"]))
    close(videos, unit(REF[f"video_embeddings_{frames}f"]))
    close(texts @ videos.T, REF[f"similarity_{frames}f"])
    value = jax.jit(lambda p: loss(p, bundle, frames))(unflatten_dict(bundle.weights, sep="/"))
    assert value == pytest.approx(REF[f"loss_{frames}f"], abs=TOLERANCE["loss_atol"])


def test_gradients(bundle):
    """The importer only rearranges tensors, so it reads the gradients' file too."""
    expected = read_checkpoint(FOLDER / "gradients.safetensors").weights
    params = unflatten_dict(bundle.weights, sep="/")
    ours = flatten_dict(jax.jit(jax.grad(lambda p: loss(p, bundle, 4)))(params), sep="/")
    assert ours.keys() == expected.keys()
    for path in expected.keys() - {"itc_log_scale"}:  # their temperature is a constant
        share = TOLERANCE["gradient_fraction_of_max"] * abs(expected[path]).max()
        np.testing.assert_allclose(
            ours[path], expected[path], 0, TOLERANCE["gradient_atol"] + share, err_msg=path
        )


@pytest.mark.parametrize("frames", [7, 8])
@pytest.mark.parametrize(
    ("ours", "theirs"), [("zeros", "zeros"), ("nearest", "interp"), ("linear", "bilinear")]
)
def test_more_frames(bundle, frames, ours, theirs):
    grown, name = with_frames(bundle, frames, ours), f"inflate_{theirs}_{frames}f"
    close(grown.weights["stack/times"], REF[f"{name}_temporal_embed"][0])
    videos = encode(grown, "encode_visual", REF["clips_8f"][:, :frames])
    close(videos, unit(REF[f"{name}_video_embeddings"]))


def test_fewer_frames(bundle):
    cut = with_frames(bundle, 2, "linear")
    close(cut.weights["stack/times"], REF["truncate_2f_temporal_embed"][0])
    close(encode(cut, "encode_visual", REF["clips_2f"]), unit(REF["video_embeddings_2f"]))


@pytest.mark.parametrize("masked", ["", "_masked"])
def test_metrics(masked):
    valid = REF["metric_caption_valid"] if masked else slice(None)
    similarity, owners = REF["metric_similarity"][valid], REF["metric_caption_video"][valid]
    texts, videos = sides(similarity, np.eye(similarity.shape[1], dtype="f"), owners)
    for way, ranks in zip(["t2v", "v2t"], rank(texts, videos), strict=True):
        places = 1 + ranks.above
        *at, median = recalls(way, ranks).values()
        ours = [*at, 100 * np.mean(places <= 50), median, places.mean(), np.cbrt(np.prod(at))]
        np.testing.assert_allclose(ours, REF[f"metric_{way}{masked}"], 0, TOLERANCE["metrics_atol"])


class Trap:
    """As the authors' ConfigParser: an object of theirs, saved beside the tensors."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_the_trainers_file_loads_and_its_config_is_not_run(bundle, tmp_path):
    torch = pytest.importorskip("torch")
    tensors = safetensors.numpy.load_file(FOLDER / "weights.safetensors")
    state = {f"module.{name}": torch.tensor(each) for name, each in tensors.items()}
    saved = {"epoch": 3, "state_dict": state, "config": Trap(tmp_path / "ran")}
    torch.save(saved, tmp_path / "frozen.pth.tar")
    shutil.copy(FOLDER / "config.json", tmp_path)
    np.testing.assert_equal(read_checkpoint(tmp_path / "frozen.pth.tar").weights, bundle.weights)
    assert not (tmp_path / "ran").exists()
