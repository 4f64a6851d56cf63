"""LSMDC 2016: lines of a clip's id, four times and a sentence, with a folder of clips per film."""

from collections import defaultdict
from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_lines, reading
from vlmo_jax.errors import UserError

SPLITS = {
    "LSMDC16_annos_training.csv": "train",
    "LSMDC16_annos_val.csv": "val",
    "LSMDC16_challenge_1000_publictect.csv": "test",  # sic
}


def read(source: Source) -> Iterator[Example]:
    for path in source.files(*SPLITS):
        sentences = defaultdict(list)
        with reading(path, "an LSMDC file"):
            for number, line in read_lines(path):
                if len(cells := line.split("\t", 5)) != 6:
                    raise UserError(f"{path}, row {number} must have six cells with tabs between.")
                sentences[cells[0]].append(cells[5])
        for id, captions in sentences.items():
            film = id.rpartition("_")[0]
            video = source.video(f"{id}.avi", [film, f"videos/{film}"])
            yield Example(id, SPLITS.get(path.name, source.split), captions=captions, video=video)
