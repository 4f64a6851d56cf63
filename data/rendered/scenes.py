"""Rendered scenes with captions, questions and statements, made from a seed.

A scene belongs to one split only, and a caption says all of its scene, so no caption of val or
test occurs in training.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from vlmo_jax.data.example import Example
from vlmo_jax.data.rendered.shapes import COLOURS, FORMS, PLACES, Scene, Shape, render
from vlmo_jax.pipeline.record import Question

SIZES = {"test": 500, "val": 500, "train": 5000}


def simple(seed: int) -> Iterator[Example]:
    """Two shapes. These are 6,000 of the 6,144 such scenes."""
    return _captioned(random.Random(seed), shapes=2, jitter=0.02)


def hard(seed: int) -> Iterator[Example]:
    """Three shapes that move more, named in any order: a small model does not saturate."""
    return _captioned(random.Random(seed), shapes=3, jitter=0.05, any_order=True)


def pairs(seed: int) -> Iterator[Example]:
    """Two pictures and a statement about them, as in NLVR2. Each is true half the time."""
    rng = random.Random(seed)
    for split, scenes in scenes_by_split(rng, shapes=2).items():
        for number in range(len(scenes) * (4 if split == "train" else 1)):
            side, label = rng.randrange(2), rng.randrange(2)
            named = rng.choice(rng.choice([list(COLOURS), list(FORMS)]))
            while True:
                pair = rng.sample(scenes, 2)
                if any(named in shape for shape in pair[side]) == label:
                    break
            thing = f"{named} shape" if named in COLOURS else named
            statement = f"the {['left', 'right'][side]} picture has {with_article(thing)}"
            pictures = [_picture(scene, 0.02, rng) for scene in pair]
            yield Example(f"{split}-{number}", split, pictures, [statement], label=label)


def _captioned(
    rng: random.Random, shapes: int, jitter: float, any_order: bool = False
) -> Iterator[Example]:
    for split, scenes in scenes_by_split(rng, shapes).items():
        for number, scene in enumerate(scenes):
            id, named = f"{split}-{number}", rng.sample(scene, shapes) if any_order else scene
            caption = describe(named)
            yield Example(id, split, [_picture(scene, jitter, rng)], [caption], _ask(id, scene))


def describe(shapes: Iterable[Shape]) -> str:
    return " and ".join(f"{with_article(s.colour)} {s.form} at {s.place}" for s in shapes)


def scenes_by_split(rng: random.Random, shapes: int) -> dict[str, list[Scene]]:
    distinct: dict[Scene, None] = {}
    while len(distinct) < sum(SIZES.values()):
        places = sorted(rng.sample(list(PLACES), shapes), key=list(PLACES).index)
        scene = (Shape(place, rng.choice(list(COLOURS)), rng.choice(FORMS)) for place in places)
        distinct[tuple(scene)] = None
    scenes = iter(distinct)
    return {split: [next(scenes) for _ in range(size)] for split, size in SIZES.items()}


def _ask(id: str, scene: Scene) -> list[Question]:
    asked = [(f"what colour is the shape at {shape.place}?", shape.colour) for shape in scene]
    asked += [(f"what shape is at {shape.place}?", shape.form) for shape in scene]
    return [
        Question(f"{id}-{n}", text, answer, (answer,)) for n, (text, answer) in enumerate(asked)
    ]


def _picture(scene: Scene, jitter: float, rng: random.Random) -> Callable[[], bytes]:
    return partial(render, scene, jitter, rng.getrandbits(32))


def with_article(word: str) -> str:
    return f"an {word}" if word[0] in "aeiou" else f"a {word}"
