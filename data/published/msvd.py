"""MSVD: three split lists, and captions as JSON, as a pickle of word lists, or as plain lines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, read_lines, reading
from vlmo_jax.errors import UserError
from vlmo_jax.storage.pickles import read_pickle


def read(source: Source) -> Iterator[Example]:
    path = source.needed("captions_msvd.json", "raw-captions.pkl", "AllVideoDescriptions.txt")
    with reading(path, "MSVD's captions"):
        captions = _captions(path)
    for split in ("train", "val", "test"):
        listed = source.needed(f"{split}_list.txt")
        with reading(listed, "a list of ids"):
            for _, id in read_lines(listed):
                if id not in captions:
                    raise UserError(f"{listed} lists {id}, which {path.name} has no captions for.")
                video = source.video(id, ["YouTubeClips"])
                yield Example(id, split, captions=captions[id], video=video)


def _captions(path: Path) -> Mapping[str, list[str]]:
    if path.suffix == ".json":
        return dict(read_json(path).items())
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            return {id: list(map(" ".join, each)) for id, each in read_pickle(file).items()}
    captions = defaultdict(list)
    for _, line in read_lines(path):
        id, _, caption = line.partition(" ")
        captions[id].append(caption)
    return captions
