"""Visual Genome's region descriptions. As in VLMo, each phrase captions the whole picture."""

from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, reading

FOLDERS = [
    f"{above}VG_100K{part}" for above in ("images/", "", "../images/") for part in ("", "_2")
]


def read(source: Source) -> Iterator[Example]:
    for path in source.files("region_descriptions.json", "annotations/region_descriptions.json"):
        with reading(path, "Visual Genome's region descriptions"):
            for image in read_json(path):
                if regions := image["regions"]:
                    id = str(regions[0]["image_id"])
                    phrases = [region["phrase"] for region in regions]
                    pictures = [source.picture(f"{id}.jpg", FOLDERS)]
                    origin = f"{path.name}, image {id}"
                    yield Example(id, source.split, pictures, phrases, origin=origin)
