"""Rendered scenes with signs that captions sometimes quote, and OCR of them with mistakes."""

import io
import random
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from vlmo_jax.data.example import Example, Found
from vlmo_jax.data.rendered.scenes import describe, scenes_by_split
from vlmo_jax.data.rendered.shapes import PLACES, Scene, draw_shapes

SIDE, BOARD = 128, 60  # pixels, of the picture and of a sign
WORDS = Path(__file__).with_name("words.txt").read_text(encoding="utf-8").split()
SMALL_WORDS = "the of a and to in for my your with on at is no all we you it".split()  # noqa: SIM905
LOOKS_LIKE = dict(zip("oOlIiSBeczunhg", "0011l58ce2nub9", strict=True))

QUOTES = (
    "{}",
    "{}",
    "the words {}",
    "a sign that says {}",
    "signs saying {}",
    "a shop called {}",
    "{} written on a wall",
    "a poster that reads {}",
    "a picture with the text {}",
    "a street with a sign reading {}",
    "a photo in which {} can be read",
    "a photo of a storefront with {} on it",
)

Signs = dict[str, list[str]]  # the words at each place


def signs(seed: int) -> Iterator[Example]:
    """Of six scenes, two have no sign, one a sign that the caption ignores, and three a quoted one.

    A caption that quotes names only one shape's form, so pixels alone leave it ambiguous.
    `val_plain`, `val_quoted`, `test_plain` and `test_quoted` each hold one kind.
    """
    rng, kinds = random.Random(seed), ["plain"] * 2 + ["ignored"] + ["quoted"] * 3
    for split, scenes in scenes_by_split(rng, shapes=2).items():
        parts = {split: kinds, f"{split}_plain": ["plain"], f"{split}_quoted": ["quoted"]}
        for name, choices in ({split: kinds} if split == "train" else parts).items():
            for number, scene in enumerate(scenes * (3 if split == "train" else 1)):
                kind, words = rng.choice(choices), rng.sample(WORDS[:32], rng.randint(2, 3))
                boards = {} if kind == "plain" else {rng.choice(_free(scene)): words}
                quote = f"a {rng.choice(scene).form} and a sign that says {' '.join(words)}"
                caption = quote if kind == "quoted" else describe(scene)
                yield _example(f"{name}-{number}", name, scene, boards, caption, rng)


def posters(seed: int) -> Iterator[Example]:
    """Up to three signs of several words and names. The caption gives one, mostly by itself.

    The words of `val` and `test` never occur in training: a model has to read, not to recognise.
    """
    rng = random.Random(seed)
    for split, scenes in scenes_by_split(rng, shapes=2).items():
        vocabulary = vocabulary_of(split)
        for number, (shape, _) in enumerate(scenes * (6 if split == "train" else 1)):
            places = rng.sample(_free((shape,)), rng.randint(1, 3))
            boards = {place: _phrase(vocabulary, rng) for place in sorted(places)}
            caption = " ".join(boards[places[0]])
            if rng.random() < 0.2:
                caption = f"{describe([shape])} and a sign that says {caption}"
            yield _example(f"{split}-{number}", split, (shape,), boards, caption, rng)


def far_signs(seed: int) -> Iterator[Example]:
    """Up to ten words and names that only OCR can read, as on the far side of a street.

    They are in the scene text and not in the pixels. The caption quotes up to three, in varied
    wording. Each split draws its words from a vocabulary of its own.
    """
    rng = random.Random(seed)
    for split, scenes in scenes_by_split(rng, shapes=2).items():
        vocabulary = vocabulary_of(split)
        for number, scene in enumerate(scenes if split == "train" else scenes[:128]):
            words = [word_or_name(vocabulary, rng, names=0.5) for _ in range(rng.randint(1, 10))]
            quoted = rng.choice([" ", " and "]).join(words[: rng.choice([1, 2, 2, 2, 3])])
            rng.shuffle(words)
            lines = [anywhere(word, rng.uniform(3, 6), rng) for word in words]
            picture = partial(render, scene, (), (), rng.getrandbits(32))
            caption, read = rng.choice(QUOTES).format(quoted), _misread(lines, rng)
            yield Example(f"{split}-{number}", split, [picture], [caption], scene_text=read)


def vocabulary_of(split: str) -> list[str]:
    """A tenth of the words for `val`, a tenth for `test`, and the rest for training."""
    tenths = {"val": [0], "test": [1]}.get(split, range(2, 10))
    return [word for number, word in enumerate(WORDS) if number % 10 in tenths]


def word_or_name(words: Sequence[str], rng: random.Random, names: float) -> str:
    """With the chance `names`, it is made up of one word's start and another's end."""
    if rng.random() < 1 - names:
        return rng.choice(words)
    first, second = rng.sample(words, 2)
    return first[: rng.randint(2, 4)] + second[-rng.randint(2, 4) :]


def anywhere(word: str, height: float, rng: random.Random) -> Found:
    width = height * sum(map(_advance, word))
    x, y = rng.uniform(1, SIDE - width - 1), rng.uniform(1, SIDE - height - 1)
    style = rng.choice([str.upper, str.title])
    return Found(style(word), (x, y, x + width, y + height), (SIDE, SIDE))


def _free(scene: Scene) -> list[str]:
    return [place for place in PLACES if all(shape.place != place for shape in scene)]


def _phrase(words: Sequence[str], rng: random.Random) -> list[str]:
    phrase = [word_or_name(words, rng, names=0.3) for _ in range(rng.randint(1, 3))]
    for _ in range(rng.randint(0, 2)):
        phrase.insert(rng.randrange(len(phrase)), rng.choice(SMALL_WORDS))
    return phrase


def _example(
    id: str, split: str, scene: Scene, boards: Signs, caption: str, rng: random.Random
) -> Example:
    lines = [line for place, words in boards.items() for line in _lay_out(place, words, rng)]
    picture = partial(render, scene, tuple(boards), lines, rng.getrandbits(32))
    return Example(id, split, [picture], [caption], scene_text=_misread(lines, rng))


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


@cache
def _advance(letter: str) -> float:
    """As a share of the font's size."""
    return _font(100).getlength(letter) / 100


def _lay_out(place: str, words: Sequence[str], rng: random.Random) -> Iterator[Found]:
    """One word a line, as large as fits. A box is as high as its font's size."""
    style, (x, y) = rng.choice([str.upper, str.title]), (SIDE * c for c in PLACES[place])
    pitch = (BOARD - 6) / max(len(words), 3)
    for row, word in enumerate(map(style, words)):
        length, middle = sum(map(_advance, word)), y + pitch * (row - (len(words) - 1) / 2)
        size = int(min(pitch, (BOARD - 6) / length))
        across, down = size * length / 2, size / 2
        yield Found(word, (x - across, middle - down, x + across, middle + down), (SIDE, SIDE))


def render(scene: Scene, places: Sequence[str], lines: Sequence[Found], seed: int) -> bytes:
    image = draw_shapes(scene, 0.02, seed).resize((SIDE, SIDE), Image.Resampling.BOX)
    draw = ImageDraw.Draw(image)
    for x, y in (PLACES[place] for place in places):
        left, top = SIDE * x - BOARD / 2, SIDE * y - BOARD / 2
        draw.rectangle((left, top, left + BOARD, top + BOARD), (95, 70, 50))
    for text, (x0, y0, x1, y1), _ in lines:
        draw.text(((x0 + x1) / 2, (y0 + y1) / 2), text, "white", _font(round(y1 - y0)), "mm")
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _misread(lines: Sequence[Found], rng: random.Random) -> list[Found]:
    """One word in seven is missed, joined to the one before, clipped or has a wrong letter."""
    read: list[Found] = []
    for text, box, size in lines:
        mistake = rng.choice(["miss", "join", "clip", "letter"]) if rng.random() < 1 / 7 else ""
        x0, y0, x1, y1 = (edge + rng.uniform(-1, 1) for edge in box)
        if mistake == "join" and read:
            before = read.pop()
            text, (x0, y0, *_) = before.text + text, map(min, before.box, box)
            x1, y1 = max(x1, before.box[2]), max(y1, before.box[3])
        elif mistake == "clip" and len(text) > 2:
            text = rng.choice([text[1:], text[:-1]])
        elif mistake == "letter":
            at = rng.randrange(len(text))
            text = text[:at] + LOOKS_LIKE.get(text[at], "") + text[at + 1 :]
        if text and mistake != "miss":
            read.append(Found(text, (x0, y0, x1, y1), size))
    return read
