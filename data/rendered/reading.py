"""Rendered signs with questions about their words, and captions that quote the largest."""

import random
from collections.abc import Iterator, Sequence
from functools import partial

from vlmo_jax.data.example import Example, Found
from vlmo_jax.data.rendered import signs
from vlmo_jax.data.rendered.scenes import scenes_by_split
from vlmo_jax.pipeline.record import Question

SIZES = {"train": 1200, "val": 100, "test": 200}
HEADLINE_GAIN = (1.25, 2.5)  # the height of the largest word, over that of any other
ASKING = {
    "largest": ("what does the sign say?", "what is written here?", "what is the largest word?"),
    "top": ("what word is at the top?", "which is the highest word?"),
    "bottom": ("what word is at the bottom?", "which is the lowest word?"),
}


def reading(seed: int) -> Iterator[Example]:
    """One large word, and up to eleven smaller ones. Each split has a vocabulary of its own."""
    rng = random.Random(seed)
    for split, scenes in scenes_by_split(rng, shapes=2).items():
        vocabulary = signs.vocabulary_of(split)
        for number, (shape, _) in enumerate(scenes[: SIZES[split]]):
            id, words = f"{split}-{number}", _words(vocabulary, rng)
            from_the_top = sorted(words, key=lambda word: word.box[1] + word.box[3])
            right = {"largest": words[0], "top": from_the_top[0], "bottom": from_the_top[-1]}
            questions = [
                Question(f"{id}-{kind}", rng.choice(ASKING[kind]), word.text, (word.text,))
                for kind, word in right.items()
            ]
            picture = partial(signs.render, (shape,), (), words, rng.getrandbits(32))
            caption = f"a sign that says {words[0].text.lower()}"
            yield Example(id, split, [picture], [caption], questions, scene_text=from_the_top)


def _words(vocabulary: Sequence[str], rng: random.Random) -> list[Found]:
    """The largest is first."""
    texts = [signs.word_or_name(vocabulary, rng, names=0.5) for _ in range(rng.randint(1, 12))]
    largest = rng.uniform(5, min(40, 0.9 * signs.SIDE / len(texts[0])))
    next_largest = largest / rng.uniform(*HEADLINE_GAIN)
    heights = [largest, *(min(rng.uniform(0.3, 1) * next_largest, 8) for _ in texts[1:])]
    return [signs.anywhere(text, height, rng) for text, height in zip(texts, heights, strict=True)]
