import random
from collections import Counter

from benchmarks.captioning import parse_scene
from vlmo_jax.data.rendered.scenes import describe, scenes_by_split


def test_a_caption_is_right_only_if_it_names_each_shape_once_and_nothing_else():
    for scene in scenes_by_split(random.Random(0), shapes=3)["val"][:50]:
        right = Counter(scene)
        assert parse_scene(describe(scene)) == parse_scene(describe(scene[::-1])) == right
        moved = scene[0]._replace(place=scene[1].place), *scene[1:]
        for wrong in (scene[:2], (*scene, scene[0]), moved):
            assert parse_scene(describe(wrong)) != right
        assert parse_scene(describe(scene) + " and a") is None
