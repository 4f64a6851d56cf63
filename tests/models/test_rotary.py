"""The properties that rotary positions are there for, on seeded random cases."""

import numpy as np
import pytest

from vlmo_jax.models.config import RotaryConfig, StackConfig, VisionConfig
from vlmo_jax.models.rotary import rotary_angles, rotate
from vlmo_jax.models.tokens import NOWHERE

GRID, HEADS, DEPTH = 4, 2, 12


def random_case(seed):
    """A tower, and the same query and key at each of its tokens."""
    rng = np.random.default_rng(seed)
    rotary = RotaryConfig(*rng.uniform([10, 2, 0, -7], [10_000, 30, 1, 7]))
    stack = StackConfig(HEADS * DEPTH, 1, HEADS, 8)
    vision = VisionConfig(stack, GRID, 1, class_token=bool(seed % 2), registers=2, rotary=rotary)
    q, k = rng.normal(size=(2, 1, 1, HEADS, DEPTH)).astype(np.float32).repeat(vision.tokens, axis=2)
    return vision, q, k


@pytest.mark.parametrize("seed", range(8))
def test_a_score_depends_on_the_offset_alone(seed):
    vision, q, k = random_case(seed)
    angles = rotary_angles(vision, np.arange(vision.tokens))
    scores = np.einsum("bqhd,bkhd->qkh", rotate(q, angles), rotate(k, angles))
    first, by_offset = int(vision.class_token), {}
    for y, x, other_y, other_x in np.ndindex(GRID, GRID, GRID, GRID):
        score = scores[first + GRID * y + x, first + GRID * other_y + other_x]
        same_offset = by_offset.setdefault((other_y - y, other_x - x), score)
        np.testing.assert_allclose(score, same_offset, atol=1e-4)
    distinct = {tuple(score.round(3)) for score in by_offset.values()}
    assert len(distinct) == len(by_offset)


@pytest.mark.parametrize("seed", range(2))
def test_only_patches_turn_and_a_patch_keeps_its_angles_in_any_company(seed):
    vision, _, _ = random_case(seed)
    first, angles = int(vision.class_token), rotary_angles(vision, np.arange(vision.tokens))
    a_texts = vision.tokens + 5
    others = np.array([*range(first), *range(first + GRID**2, a_texts), NOWHERE])
    assert not rotary_angles(vision, others).any()
    kept = np.array([2, 7, 11])
    np.testing.assert_array_equal(rotary_angles(vision, kept), angles[kept])
