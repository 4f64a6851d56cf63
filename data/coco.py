"""COCO's caption files. `captions_val2017.json` is the val split, with pictures in `val2017/`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from .example import Example, Source, read_json, reading


def read(source: Source) -> Iterator[Example]:
    for path in source.files("captions_*.json", "annotations/captions_*.json"):
        named = re.search(r"(train|val|test)\d{4}", path.stem)
        folders = [named[0], f"../{named[0]}"] if named else []
        with reading(path, "a COCO captions file"):
            content, captions = read_json(path), defaultdict(list)
            for annotation in content["annotations"]:
                captions[annotation["image_id"]].append(annotation["caption"])
            for image in content["images"]:
                yield Example(
                    str(image["id"]),
                    named[1] if named else source.split,
                    [source.picture(image["file_name"], folders)],
                    captions[image["id"]],
                )
