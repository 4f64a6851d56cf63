"""Datasets that are drawn from a seed, and so need no download."""

from collections.abc import Callable, Iterable

from vlmo_jax.data.example import Example
from vlmo_jax.data.rendered import motion, reading, scenes, signs

RENDERED: dict[str, Callable[[int], Iterable[Example]]] = {  # each takes a seed
    "scenes": scenes.simple,
    "scenes_hard": scenes.hard,
    "scenes_pairs": scenes.pairs,
    "scenes_signs": signs.signs,
    "scenes_posters": signs.posters,
    "scenes_far_signs": signs.far_signs,
    "scenes_reading": reading.reading,
    "scenes_clips": motion.clips,
}
