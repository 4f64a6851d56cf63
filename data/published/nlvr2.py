"""NLVR2: a sentence about two pictures, true or false. `dev` is val; `test1` (test-P) is test."""

from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json_lines, reading

SPLITS = {"train": "train", "dev": "val", "test1": "test"}
LABELS = {"false": 0, "true": 1}


def read(source: Source) -> Iterator[Example]:
    above = ("", "data/", "nlvr2/data/")
    for path in source.files(*(f"{folder}{part}.json" for folder in above for part in SPLITS)):
        part = path.stem
        with reading(path, "an NLVR2 file"):
            for number, row in read_json_lines(path):
                pair = row["identifier"].rpartition("-")[0]
                folders = [f"images/{part}/{row.get('directory', '')}", part]
                yield Example(
                    row["identifier"],
                    SPLITS.get(part, source.split),
                    [source.picture(f"{pair}-img{side}.png", folders) for side in (0, 1)],
                    [row["sentence"]],
                    label=LABELS[str(row["label"]).lower()],
                    group=pair,
                    origin=f"{path.name}, row {number}",
                )
