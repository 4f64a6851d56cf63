"""The ViSTA release's lists: picture id, caption id, caption and path, separated by tabs."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.text_files import read_lines, reading
from vlmo_jax.errors import UserError

SPLITS = {"ctc_1k_list_ocr_release": "test_1k", "ctc_test_ocr": "test_5k"}


def _splits(source: Source) -> dict[Path, str]:
    """CTC's test lists are known by name. In a folder, so are train, val and test."""
    names = {path: split_name(path.stem) for path in source.files("*.txt")}
    known = SPLITS | {name: name for name in ("train", "val", "test") if source.path.is_dir()}
    unknown = [path.name for path, name in names.items() if name not in known]
    if unknown and (len(unknown) > 1 or (source.split or "train") in names.values()):
        raise UserError(f"Which split is {unknown[0]}? Name it train.txt, val.txt or test.txt.")
    return {path: known.get(name, source.split) for path, name in names.items()}


def read(source: Source) -> Iterator[Example]:
    for path, split in _splits(source).items():
        files: dict[str, tuple[str, int]] = {}  # and the first row
        captions: dict[str, dict[str, str]] = defaultdict(dict)
        with reading(path, "a pair list"):
            for number, line in read_lines(path):
                if len(cells := line.split("\t")) < 4:
                    raise UserError(
                        f"{path}, row {number} must hold a picture id, a caption id, a caption "
                        "and a path, separated by tabs."
                    )
                picture, caption_id, caption, file = cells[:4]
                known = files.setdefault(picture, (file, number))[0]
                if (known, captions[picture].setdefault(caption_id, caption)) != (file, caption):
                    raise UserError(
                        f"{path}, row {number} repeats an id, with another path or caption."
                    )
        for picture, (file, number) in files.items():
            texts, origin = list(captions[picture].values()), f"{path.name}, row {number}"
            yield Example(picture, split, [source.picture(file)], texts, origin=origin)
