"""Whether fusion layers that have learned on rendered signs read real ones.

    python benchmarks/sign_reading.py CKPT icdar2003

The folder has `images/`, and `annotations.jsonl` with each photo's `filename` and its `words`, each
with a `text` and a `bbox`. In the control, each photo is given the words that OCR read in another.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import vlmo_jax
from benchmarks.paired import interval
from vlmo_jax.evaluation.exam import shuffled_records
from vlmo_jax.media.ocr import recognise
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.answers import normalise

QUESTION = "what does the sign say?"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    flags = parser.parse_args()

    model = vlmo_jax.load(flags.checkpoint)
    photos = list(map(json.loads, (flags.folder / "annotations.jsonl").read_text().splitlines()))
    files = [flags.folder / "images" / photo["filename"] for photo in photos]
    tallest_first = [sorted(x["words"], key=lambda w: w["bbox"][1] - w["bbox"][3]) for x in photos]
    labels = [[normalise(word["text"]) for word in words] for words in tallest_first]
    read = [recognise(open_picture(file)) for file in files]

    print("| OCR | answers with a labelled word | with the tallest | quotes one in its caption |")
    for name, words in [
        ("its own", read),
        ("shuffled", [read[n] for n in shuffled_records(len(read))]),
    ]:
        answers = [
            normalise(model.answer(*each))
            for each in zip(files, [QUESTION] * len(files), words, strict=True)
        ]
        quotes = [
            normalise(each).partition("says")[2].split()
            for each in model.caption(files, scene_text=words)
        ]
        right = [
            (answer in own, answer == own[0], not set(quote).isdisjoint(own))
            for answer, quote, own in zip(answers, quotes, labels, strict=True)
        ]
        cells = (interval(column, np.arange(len(files))) for column in np.array(right).T)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
