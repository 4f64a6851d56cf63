from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import micro_model, samples_of
from vlmo_jax.data.rendered.shapes import COLOURS
from vlmo_jax.pipeline.augment import Augmentation, View
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.objects import ObjectOptions, choose_anchor, choose_objects, touched_patches
from vlmo_jax.pipeline.record import Detection
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

WHOLE, SMALL = View((0, 0, 1, 1)), (0.1, 0.1, 0.3, 0.3)
KEEP_ALL = ObjectOptions(drop=0.0, shift=False)


@pytest.mark.parametrize(("side", "grid"), [(224, 14), (30, 10), (21, 3)])
def test_patches_against_painting_the_pixels(side, grid):
    rng = np.random.default_rng(0)
    for _ in range(200):
        painted, boxes = np.zeros((side, side), bool), []
        for _ in range(rng.integers(3)):
            (x0, x1), (y0, y1) = (sorted(rng.choice(side + 1, 2, replace=False)) for _ in "xy")
            painted[y0:y1, x0:x1] = True
            boxes.append(np.float32([x0, y0, x1, y1]) / side)
        expected = painted.reshape(grid, side // grid, grid, -1).any(axis=(1, 3))
        np.testing.assert_array_equal(touched_patches(boxes, grid), expected)


def test_the_anchor_is_the_nearest_detected_frame_or_its_neighbour():
    objects, rng = [Detection(f, "a", SMALL) for f in (1, 5, 9, 13)], np.random.default_rng(0)
    assert choose_anchor(objects, [2, 13], False, rng) == 5  # the earlier one on a tie
    assert {choose_anchor(objects, [2, 13], True, rng) for _ in range(50)} == {1, 5, 9}
    assert {choose_anchor(objects, [14], True, rng) for _ in range(50)} == {9, 13}
    assert choose_anchor([], [2, 13], True, rng) == 7


def test_the_best_of_each_top_class_with_large_boxes_halved():
    wide, large = (0.0, 0.0, 0.9, 0.4), (0.1, 0.2, 0.9, 1.0)
    found = [("cat", SMALL, 0.5), ("dog", wide, 0.8), ("cat", large, 0.9), ("hat", SMALL, 0.6)]
    objects, rng = [Detection(0, *each) for each in found], np.random.default_rng(0)
    chosen = choose_objects(objects, WHOLE, replace(KEEP_ALL, count=2), rng)
    assert [each.tag for each in chosen] == ["cat", "dog"]
    np.testing.assert_allclose([each.box for each in chosen], [(0.3, 0.4, 0.7, 0.8), wide])
    assert choose_objects(objects, WHOLE, replace(KEEP_ALL, shrink=False), rng)[0].box == large
    cropped = choose_objects(objects, View((0.5, 0.5, 1, 1), flip=True), KEEP_ALL, rng)
    np.testing.assert_allclose([each.box for each in cropped], [(0.6, 0, 1, 0.6)])


def test_dropping_has_its_rate_and_spares_one():
    objects, rng = [Detection(0, tag, SMALL) for tag in "abcdefghijkl"], np.random.default_rng(0)
    kept = Counter(
        o.tag for _ in range(300) for o in choose_objects(objects, WHOLE, ObjectOptions(), rng)
    )
    assert sorted(kept) == list("abcdefghij") and kept.total() == pytest.approx(2400, abs=70)
    assert len(choose_objects(objects, WHOLE, ObjectOptions(drop=1.0), rng)) == 1


def rows(data_dir, terms=("itc", "tag", "mask"), augmentation=None, **options):
    split, model = Dataset("toy_clips", data_dir)["train"], micro_model()
    model = replace(model, vision=replace(model.vision, image_size=64))
    tokenizer = learn_tokenizer([record.captions[0] for record in split], 200, 24)
    context = Context(model, tokenizer, augmentation, 3, replace(KEEP_ALL, **options))
    (samples,) = samples_of(split, terms).by_shape()
    for index, record in enumerate(split):
        row = one_row(samples, context, index, np.random.default_rng(index))
        texts = {key: tokenizer.decode(row[key]) for key in ("tokens", "tag_tokens") if key in row}
        yield record, row | texts


def test_boxes_follow_the_crop_and_the_flip(data_dir):
    """The shapes are bright and all else is dull, so no bright pixel may be blanked."""
    moving = Augmentation(min_area=0.3, randaugment=False)
    for (_, masked), (_, whole) in zip(
        rows(data_dir, augmentation=moving),
        rows(data_dir, augmentation=moving, count=0),
        strict=True,
    ):
        anchor, pixels = masked["anchor"][0], whole["anchor"][0]
        keep = np.kron(masked["anchor_patches"].reshape(8, 8), np.ones((8, 8), bool))
        assert masked["objects_found"] and not whole["objects_found"] and not keep.all()
        np.testing.assert_array_equal(anchor, pixels * keep[..., None])
        assert pixels[~keep].max() < min(map(max, COLOURS.values())) <= anchor.max()


def test_the_papers_uses_of_tags_and_visual_inputs(data_dir):
    record, row = next(rows(data_dir))
    caption, tags = record.captions[0], row["tag_tokens"]
    assert row["tokens"] == caption and row["frames"].shape == (3, 64, 64, 3)
    names = sorted({each.tag for each in record.objects})
    assert tags in (" ".join(names), " ".join(names[::-1])) and row["tag_words"].sum() == 4
    assert next(rows(data_dir, tags="after_caption"))[1]["tag_tokens"] == f"{caption} {tags}"
    assert next(rows(data_dir, ("itc",), tags="in_caption"))[1]["tokens"] == f"{caption} {tags}"
    _, anchored = next(rows(data_dir, ("itc",), visual="anchor"))
    np.testing.assert_array_equal(anchored["frames"], row["anchor"])
