"""How good a model's captions are, beside baselines and with their 95% intervals.

    python benchmarks/captioning.py CKPT --dataset=scenes [--split=val]
    python benchmarks/captioning.py CKPT --dataset=flickr8k [--retriever=CKPT]

Captions of rendered scenes are also parsed, and held against the shapes that were drawn,
and those of `scenes_clips` against the direction of their motion.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.cached import cached_runner
from benchmarks.paired import interval
from vlmo_jax.data import open_dataset
from vlmo_jax.data.rendered.shapes import COLOURS, FORMS, PLACES, Shape
from vlmo_jax.evaluation.caption_scores import bleu4, cider, words_of
from vlmo_jax.evaluation.exam import Exam, shuffled_records
from vlmo_jax.inference.captioner import write_captions
from vlmo_jax.pipeline.datasets import Split

SHAPE = re.compile(rf"an? ({'|'.join(COLOURS)}) ({'|'.join(FORMS)}) at ({'|'.join(PLACES)})")
MOVE = " move "  # which in the caption of a rendered clip stands before the direction
CANDIDATES = 200  # for the one caption that is given to every picture


def parse_scene(caption: str) -> Counter[Shape] | None:
    """The shapes that a caption names, in any order. None if it says anything else."""
    shapes: Counter[Shape] = Counter()
    for phrase in caption.split(" and "):
        if not (found := SHAPE.fullmatch(phrase)):
            return None
        colour, form, place = found.groups()
        shapes[Shape(place, colour, form)] += 1
    return shapes


def written(checkpoint: str, split: Split) -> Iterator[tuple[str, list[str]]]:
    exam = Exam(cached_runner(checkpoint), split)

    def write(beams: int) -> list[str]:
        return write_captions(exam.run, exam.picture_row, exam.is_clip, beams)

    captions = write(beams=0)
    yield "its own way", captions
    # What `vlmo eval --shuffle_pictures` would write.
    yield "pictures shuffled", [captions[other] for other in shuffled_records(len(split))]
    yield "3 beams", write(beams=3)
    yield "greedy", write(beams=1)


def best_constant(train: Split) -> str:
    """Of some training captions, the one that best suits some other training pictures."""
    candidates = [train[number].captions[0] for number in range(CANDIDATES)]
    others = range(CANDIDATES, 2 * CANDIDATES)
    references = [list(map(words_of, train[number].captions)) for number in others]
    return max(candidates, key=lambda one: sum(cider([words_of(one)] * len(others), references)))


def retrieved(checkpoint: str, train: Split, split: Split) -> list[str]:
    """For each picture, the training caption that a dual encoder finds nearest."""
    model, bank = vlmo_jax.load(checkpoint), [text for each in train for text in each.captions]
    pictures = model.embed_images(record.middle_frame for record in split)
    return [bank[best] for best in (pictures @ model.embed_texts(bank).T).argmax(axis=1)]


def with_error(values: Sequence[float]) -> str:
    return interval(np.array(values, float), np.arange(len(values)))


def table_row(name: str, captions: list[str], references: list[Sequence[str]]) -> str:
    words = list(map(words_of, captions)), [list(map(words_of, own)) for own in references]
    cells = [name, with_error(cider(*words)), f"{100 * bleu4(*words):.1f}", str(len(set(captions)))]
    scenes = [parse_scene(own[0]) for own in references]
    if all(scenes):
        right = [parse_scene(each) == scene for each, scene in zip(captions, scenes, strict=True)]
        cells.append(with_error(right))
    directions = [own[0].partition(MOVE)[2] for own in references]
    if all(directions):
        pairs = zip(captions, directions, strict=True)
        cells.append(with_error([each.partition(MOVE)[2] == way for each, way in pairs]))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--split", choices=["test", "val"], default="test", help="tune on val")
    parser.add_argument("--retriever", help="a dual encoder, which picks a training caption")
    parser.add_argument("--show", type=int, default=0, help="so many captions, beside a person's")
    parser.add_argument("--data_dir", default="")
    flags = parser.parse_args()

    dataset = open_dataset(flags.dataset, flags.data_dir)
    train, split = dataset["train"], dataset[flags.split]
    references: list[Sequence[str]] = [record.captions for record in split]
    rendered = all(parse_scene(own[0]) for own in references)
    columns = ["captions", "CIDEr", "BLEU-4", "different"] + ["all shapes right"] * rendered
    columns += ["direction right"] * all(MOVE in own[0] for own in references)
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, captions in written(flags.checkpoint, split):
        print(table_row(name, captions, references), flush=True)
        if flags.show and name == "its own way":
            for own, caption in list(zip(references, captions, strict=True))[: flags.show]:
                print(f"{caption}\t{own[0]}", file=sys.stderr)
    if not rendered:
        constant = best_constant(train)
        print(table_row(f"always {constant!r}", [constant] * len(split), references))
    if flags.retriever:
        captions = retrieved(flags.retriever, train, split)
        print(table_row("the nearest training caption", captions, references))


if __name__ == "__main__":
    main()
