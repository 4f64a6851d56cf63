"""DiDeMo, for paragraph retrieval: a video's descriptions, in file order, are its one caption."""

from collections import defaultdict
from collections.abc import Iterator

from .example import Example, Source, read_json, reading, split_name


def read(source: Source) -> Iterator[Example]:
    for path in source.files("*_data.json", "data/*_data.json"):
        named = path.stem.endswith("_data")
        split = split_name(path.stem.removesuffix("_data")) if named else source.split
        with reading(path, "a DiDeMo file"):
            sentences = defaultdict(list)
            for each in read_json(path):
                sentences[each["video"]].append(each["description"].strip())
            for name, parts in sentences.items():
                yield Example(name, split, captions=[" ".join(parts)], video=source.video(name))
