"""Karpathy's split files for COCO, Flickr30K and Flickr8k. `restval` is training data."""

from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.text_files import read_json, reading


def read(source: Source) -> Iterator[Example]:
    for path in source.files("dataset_*.json", "karpathy/dataset_*.json"):
        with reading(path, "a Karpathy split file"):
            for image in read_json(path)["images"]:
                folders = [image.get("filepath", ""), "images", "flickr30k-images"]
                yield Example(
                    image["filename"],
                    split_name(image["split"]),
                    [source.picture(image["filename"], folders)],
                    [sentence["raw"] for sentence in image["sentences"]],
                    origin=f"{path.name}, image {image['filename']}",
                )
