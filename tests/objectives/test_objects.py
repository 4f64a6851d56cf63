from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from scipy.special import logsumexp

from tests.helpers import model_of, random_batch, random_params
from tests.models.test_scene_text import BERT, PATHS
from tests.models.test_space_time import CLIPS, ROWS, with_time
from vlmo_jax.models.model import CachedLayers
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.objectives.oa_trans import MaskContrast, TagContrast
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.objects import ObjectOptions
from vlmo_jax.training.frozen_cache import FrozenCache

MODEL = model_of(
    with_time(replace(PATHS["vit"], dual_encoder=True, text=replace(BERT, projection_relu=True)))
)
PARAMS = random_params(MODEL.config) | {"itc_log_scale": np.float32(-np.log(0.05))}
OTHER = random_batch(MODEL.config, ROWS, seed=1)
BATCH = random_batch(MODEL.config, ROWS) | {
    "frames": CLIPS,
    "anchor": OTHER["frames"],
    "anchor_patches": np.array(
        [[1, 0, 0, 1], [0, 1, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool
    ),
    "tag_tokens": OTHER["tokens"],
    "tag_lengths": OTHER["lengths"],
    "tag_words": (np.arange(7) > 0) & (np.arange(7) < OTHER["lengths"][:, None] - 1),
    "tag_id": np.arange(ROWS),
}


@pytest.fixture(scope="module")
def streams():
    """The four vectors, pooled and projected in NumPy from the towers' tokens."""

    def vision(model, frames):
        return model.stack(model.vision_tower.embed(frames))

    def tokens(method, *names):
        apply = jax.jit(lambda *x: MODEL.apply({"params": PARAMS}, *x, method=method))
        return np.asarray(apply(*(BATCH[name] for name in names)), np.float64)

    def means(rows, kept):
        return np.array([row[keep].mean(axis=0) for row, keep in zip(rows, kept, strict=True)])

    def project(pooled, side):
        pooled = np.maximum(pooled, 0) if side == "text" else pooled
        vectors = pooled @ PARAMS[f"{side}_projection"]["kernel"]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return (
        project(tokens(vision, "frames")[::3, 0], "vision"),
        project(tokens("text_tokens", "tokens", "lengths")[:, 0], "text"),
        project(means(tokens(vision, "anchor")[:, 1:], BATCH["anchor_patches"]), "vision"),
        project(
            means(tokens("text_tokens", "tag_tokens", "tag_lengths"), BATCH["tag_words"]), "text"
        ),
    )


def nce(a, b):
    logits = a @ b.T / 0.05
    return np.mean(logsumexp(logits, axis=1) - np.diag(logits)) if len(a) else 0.0


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_papers_loss_with_objects_in_all_some_one_or_none(streams, symmetric):
    options = ObjectOptions(symmetric=symmetric)
    given = TagContrast(options), MaskContrast(options)
    config = LossConfig((("itc", 2.0), ("tag", 0.5), ("mask", 0.5)), given)
    loss = jax.jit(lambda batch: total_loss(PARAMS, MODEL, config, batch, jax.random.key(0)))
    clip, caption, anchor, tags = streams
    for found in np.array([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0], [0, 0, 1, 0, 0], [0] * 5], bool):
        tag, mask = (
            (nce(a, b) + nce(b, a)) / 2 if symmetric else nce(a, b)
            for a, b in [(tags[found], clip[found]), (anchor[found], caption[found])]
        )
        expected = [tag, mask, nce(clip, caption) + nce(caption, clip) + 0.5 * (tag + mask)]
        total, terms = loss(BATCH | {"objects_found": found})
        np.testing.assert_allclose([terms["tag"], terms["mask"], total], expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("time_layers", "layers"),
    [(0, CachedLayers(2, 1)), pytest.param(1, CachedLayers(1, 1), marks=pytest.mark.slow)],
    ids=["whole towers that pool their first token", "under time"],
)
def test_anchors_and_tags_come_from_the_cache(time_layers, layers, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    config = replace(PATHS["vit"], dual_encoder=True, text=BERT)
    config = with_time(config, time_layers) if time_layers else config
    model, params = model_of(config, cached_layers=layers), random_params(config)
    losses = LossConfig((("itc", 2.0), ("tag", 0.5), ("mask", 0.5)))
    terms = jax.jit(lambda batch: total_loss(params, model, losses, batch, jax.random.key(0))[1])

    batch = Batch(BATCH | {"objects_found": np.ones(ROWS, bool)})
    cached = FrozenCache(model, flatten_dict(params, sep="/"), objects=True)(batch)
    blind = {name: 0 * batch[name] for name in ("frames", "tokens", "anchor", "tag_tokens")}
    for name, term in terms(cached | blind).items():
        assert term == pytest.approx(float(terms(batch)[name]), abs=1e-5), name
