"""Rendered clips: two shapes cross a cluttered picture together, with their true boxes.

Each clip is followed by its own frames in reverse, so only their order tells the two apart.
"""

import io
import random
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import combinations, product
from typing import NamedTuple

from PIL import Image, ImageDraw

from vlmo_jax.data.example import Example
from vlmo_jax.data.rendered.scenes import with_article
from vlmo_jax.data.rendered.shapes import COLOURS, FORMS, SIDE, draw_form
from vlmo_jax.media.clips import DETECTED_FRAMES
from vlmo_jax.pipeline.record import Detection

FRAMES, CLUTTER, OVERSAMPLING = 4, 5, 2
DIRECTIONS = {"x": ("right", "left"), "y": ("down", "up")}  # forwards, and in reverse
HELD_OUT = 150  # pairs of clips, in val and in test
REPEATS = 4  # of a training scene


class Figure(NamedTuple):
    colour: str
    form: str
    x: float
    y: float
    radius: float


def clips(seed: int) -> Iterator[Example]:
    """Two shapes and their axis belong to one split only."""
    rng = random.Random(seed)
    scenes = list(product(combinations(product(COLOURS, FORMS), 2), DIRECTIONS))
    rng.shuffle(scenes)
    test, val, train = scenes[:HELD_OUT], scenes[HELD_OUT : 2 * HELD_OUT], scenes[2 * HELD_OUT :]
    for split, chosen in {"test": test, "val": val, "train": train * REPEATS}.items():
        for number, (things, axis) in enumerate(chosen):
            lanes = zip(things, rng.sample([0.25, 0.75], 2), strict=True)
            paths = [_path(*thing, lane, axis, rng) for thing, lane in lanes]
            frames, background = list(zip(*paths, strict=True)), rng.getrandbits(32)
            names = " and ".join(f"{with_article(c)} {form}" for c, form in rng.sample(things, 2))
            for direction, shown in zip(DIRECTIONS[axis], (frames, frames[::-1]), strict=True):
                yield Example(
                    f"{split}-{number}-{direction}",
                    split,
                    [partial(_render, figures, background) for figures in shown],
                    [f"{names} move {direction}"],
                    objects=[_box(n, each) for n, figures in enumerate(shown) for each in figures],
                )


def _path(colour: str, form: str, lane: float, axis: str, rng: random.Random) -> list[Figure]:
    start, end, across = (place + rng.uniform(-0.03, 0.03) for place in (0.22, 0.78, lane))
    radius = rng.uniform(0.16, 0.19)
    places = [(start + (end - start) * n / (FRAMES - 1), across) for n in range(FRAMES)]
    return [
        Figure(colour, form, x, y, radius)
        for x, y in (p if axis == "x" else p[::-1] for p in places)
    ]


def _box(frame: int, figure: Figure) -> Detection:
    colour, form, x, y, r = figure
    slot = frame * DETECTED_FRAMES // FRAMES
    return Detection(slot, f"{colour} {form}", (x - r, y - r, x + r, y + r))


@lru_cache(256)  # a reversed clip has the same frames
def _render(figures: tuple[Figure, ...], background: int) -> bytes:
    rng, side = random.Random(background), SIDE * OVERSAMPLING
    image = Image.new("RGB", (side, side), (rng.randint(20, 45),) * 3)
    draw = ImageDraw.Draw(image)
    for _ in range(CLUTTER):  # small, dull and still; no caption or tag names it
        fill = tuple(channel // 2 for channel in rng.choice(list(COLOURS.values())))
        x, y, r = (side * share for share in (rng.random(), rng.random(), rng.uniform(0.04, 0.09)))
        draw_form(draw, rng.choice(FORMS), fill, x, y, r)
    for colour, form, x, y, r in figures:
        draw_form(draw, form, COLOURS[colour], side * x, side * y, side * r)
    image.reduce(OVERSAMPLING).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
