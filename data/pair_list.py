"""The ViSTA release's lists: picture id, caption id, caption and path, separated by tabs."""

from collections import defaultdict
from collections.abc import Iterator

from vlmo_jax.errors import UserError

from .example import Example, Source, read_lines, reading

SPLITS = {"ctc_1k_list_ocr_release": "test_1k", "ctc_test_ocr": "test_5k"}


def read(source: Source) -> Iterator[Example]:
    for path in source.files("*.txt"):
        files: dict[str, str] = {}
        captions: dict[str, dict[str, str]] = defaultdict(dict)
        with reading(path, "a pair list"):
            for number, line in read_lines(path):
                if len(cells := line.split("\t")) < 4:
                    raise UserError(
                        f"{path}, row {number} must hold a picture id, a caption id, a caption "
                        "and a path, separated by tabs."
                    )
                picture, caption_id, caption, file = cells[:4]
                files[picture], captions[picture][caption_id] = file, caption
        split = SPLITS.get(path.stem.lower(), source.split)
        for picture, file in files.items():
            yield Example(picture, split, [source.picture(file)], list(captions[picture].values()))
