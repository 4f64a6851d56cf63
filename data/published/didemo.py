"""DiDeMo, for paragraph retrieval: a video's descriptions, in file order, are its one caption.

People described only the first 30 seconds of each video, so only those are sampled.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.text_files import read_json, reading
from vlmo_jax.errors import unknown

SECONDS = {"30s": 30.0, "whole": math.inf}  # by protocol


def read(source: Source) -> Iterator[Example]:
    protocol = source.protocol.lower() or "30s"
    if protocol not in SECONDS:
        raise unknown("protocol", protocol, SECONDS)
    for path in source.files("*_data.json", "data/*_data.json"):
        named = path.stem.endswith("_data")
        split = split_name(path.stem.removesuffix("_data")) if named else source.split
        with reading(path, "a DiDeMo file"):
            sentences = defaultdict(list)
            for each in read_json(path):
                sentences[each["video"]].append(each["description"].strip())
            for name, parts in sentences.items():
                video = replace(source.video(name), end=SECONDS[protocol])
                yield Example(name, split, captions=[" ".join(parts)], video=video)
