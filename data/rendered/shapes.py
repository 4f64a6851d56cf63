"""Draws coloured shapes in the four corners of a picture."""

import io
import random
from typing import NamedTuple

from PIL import Image, ImageDraw

SIDE = 64
OVERSAMPLING = 4
COLOURS = {
    "red": (225, 45, 45),
    "green": (45, 180, 70),
    "blue": (55, 90, 235),
    "yellow": (240, 225, 50),
    "purple": (160, 60, 210),
    "orange": (245, 140, 30),
    "cyan": (60, 220, 225),
    "white": (240, 240, 240),
}
FORMS = ("circle", "square", "triangle", "cross")
PLACES = {
    "top left": (0.25, 0.25),
    "top right": (0.75, 0.25),
    "bottom left": (0.25, 0.75),
    "bottom right": (0.75, 0.75),
}


class Shape(NamedTuple):
    place: str
    colour: str
    form: str


Scene = tuple[Shape, ...]


def render(scene: Scene, jitter: float, seed: int) -> bytes:
    draw_shapes(scene, jitter, seed).reduce(OVERSAMPLING).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def draw_shapes(scene: Scene, jitter: float, seed: int) -> Image.Image:
    """`jitter`, a share of the side, varies each shape's position and size."""
    rng, side = random.Random(seed), SIDE * OVERSAMPLING
    image = Image.new("RGB", (side, side), (rng.randint(20, 45),) * 3)
    draw = ImageDraw.Draw(image)
    for place, colour, form in scene:
        x, y = (side * (centre + rng.uniform(-jitter, jitter)) for centre in PLACES[place])
        draw_form(draw, form, COLOURS[colour], x, y, side * (0.2 - rng.uniform(0, jitter)))
    return image


def draw_form(
    draw: ImageDraw.ImageDraw, form: str, fill: tuple[int, ...], x: float, y: float, r: float
) -> None:
    if form == "circle":
        draw.circle((x, y), r, fill)
    elif form == "square":
        draw.rectangle((x - r, y - r, x + r, y + r), fill)
    elif form == "triangle":
        draw.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], fill)
    else:
        draw.rectangle((x - r, y - r / 4, x + r, y + r / 4), fill)
        draw.rectangle((x - r / 4, y - r, x + r / 4, y + r), fill)
