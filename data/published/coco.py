"""COCO's caption files. `captions_val2017.json` is the val split, with pictures in `val2017/`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, reading
from vlmo_jax.errors import UserError


def read(source: Source) -> Iterator[Example]:
    for path in source.files("captions_*.json", "annotations/captions_*.json"):
        named = re.search(r"(train|val|test)\d{4}|(?<=_)(train|val|test)$", path.stem)
        folders = [named[0], f"../{named[0]}"] if named else []
        split = (named[1] or named[2]) if named else source.split
        with reading(path, "a COCO captions file"):
            content, captions = read_json(path), defaultdict(list)
            for annotation in content["annotations"]:
                captions[str(annotation["image_id"])].append(annotation["caption"])
            files = {str(image["id"]): image["file_name"] for image in content["images"]}
            if len(files) < len(content["images"]):
                raise UserError(f"{path} has two images with one id. Give each its own.")
            for id in files | captions:
                yield Example(
                    id,
                    split,
                    [source.picture(files[id], folders)] if id in files else [],
                    captions[id],
                    origin=f"{path.name}, image {id}",
                    problem="" if id in files else "It has captions, and no entry in `images`.",
                )
