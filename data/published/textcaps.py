"""TextCaps. Its test captions are secret, so only train and val are read."""

from collections import defaultdict
from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, reading


def read(source: Source) -> Iterator[Example]:
    for path in source.files("TextCaps_*_train.json", "TextCaps_*_val.json"):
        captions = defaultdict(list)
        with reading(path, "a TextCaps file with captions"):
            for each in read_json(path)["data"]:
                captions[each["image_id"]].append(each["caption_str"])
        split = "val" if path.stem.endswith("_val") else source.split or "train"
        for id, texts in captions.items():
            picture = source.picture(f"{id}.jpg", ["train_images"])
            yield Example(id, split, [picture], texts, origin=f"{path.name}, image {id}")
