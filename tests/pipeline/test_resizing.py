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
    # Pillow takes its two passes in the other order for a few shapes, and so clips elsewhere.
    assert np.abs(differences).mean(axis=(1, 2, 3)).max() < 1
    assert np.mean(np.abs(differences) > 1) < 1e-3
