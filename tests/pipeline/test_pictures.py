from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.helpers import encoded, micro_model, noise_picture
from vlmo_jax import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.resizing import fit
from vlmo_jax.pipeline.augment import OPERATIONS, Augmentation, random_crop, random_view

VISION = micro_model().vision


def augment(picture, vision, augmentation, rng):
    return random_view(picture.size, augmentation, rng).show(picture, vision)


@pytest.mark.parametrize("content", [b"", b"<html>404", encoded(noise_picture(), "JPEG")[:-200]])
def test_a_broken_picture_is_named(content, tmp_path):
    (tmp_path / "x.jpg").write_bytes(content)
    with pytest.raises(UserError, match=r"x\.jpg"):
        open_picture(tmp_path / "x.jpg")


@pytest.mark.parametrize("size", [(1, 1), (1, 9000), (500, 3)])
def test_any_shape_fits(size):
    picture, rng = Image.new("RGB", size, (9, 8, 7)), np.random.default_rng(0)
    plain = Augmentation(randaugment=False)
    cropping = replace(VISION, crop=0.875)
    for pixels in (
        fit(picture, VISION),
        fit(picture, cropping),
        augment(picture, VISION, plain, rng),
    ):
        np.testing.assert_array_equal(pixels, np.full((16, 16, 3), (9, 8, 7)))


def test_crops_keep_to_their_area_and_aspect():
    rng = np.random.default_rng(0)
    left, top, right, bottom = np.array([random_crop(100, 90, 0.5, rng) for _ in range(500)]).T
    area, aspect = (right - left) * (bottom - top) / 9000, (right - left) / (bottom - top)
    assert left.min() >= 0 and top.min() >= 0 and right.max() <= 100 and bottom.max() <= 90
    assert 0.5 <= area.min() < 0.52 and area.max() > 0.9
    assert 0.749 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.334


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_flips(flip, share):
    ramp, rng = Image.linear_gradient("L").rotate(90).convert("RGB"), np.random.default_rng(0)
    rows = [augment(ramp, VISION, Augmentation(0.5, flip, False), rng)[8, :, 0] for _ in range(200)]
    assert np.mean([row[0] > row[-1] for row in rows]) == pytest.approx(share, abs=share / 5)


def test_the_ten_operations_differ():
    picture = noise_picture(size=(64, 64)).point(lambda value: 40 + value**2 // 400)
    assert len({operation(picture, 1).tobytes() for operation in OPERATIONS}) == 10
