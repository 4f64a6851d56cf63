from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import micro_model, noise_picture
from vlmo_jax.media.resizing import fit, resize
from vlmo_jax.pipeline.augment import random_crop


@pytest.mark.parametrize("resampling", ["bicubic", "bilinear", "lanczos", "nearest"])
def test_the_quick_way_gives_pillows_pixels_for_any_size_and_box(resampling):
    rng = np.random.default_rng(0)
    vision = replace(micro_model().vision, resampling=resampling)
    differences = []
    for seed in range(200):
        picture = noise_picture(seed, tuple(rng.integers(1, 90, 2).tolist()))
        cropping = replace(vision, crop=float(rng.choice([0, 0.875, 1])))
        differences.append(np.int16(fit(picture, cropping, False)) - fit(picture, cropping))
        box = random_crop(*picture.size, 0.3, rng)
        quick, exact = (resize(picture, (16, 16), vision, each, box) for each in (False, True))
        differences.append(np.int16(quick) - exact)
    sizes = np.abs(differences).reshape(len(differences), -1)
    assert np.quantile(sizes.max(axis=1), 0.75) <= 1
    # Pillow 13 goes down first in a tall picture, and so rounds and clips this noise elsewhere.
    assert sizes.mean(axis=1).max() < 1.5
