"""Raw files to TFDS: one small reader per format, and one builder."""

from collections.abc import Callable, Iterable
from functools import partial

from . import coco, folder, karpathy, nlvr2, scenes, table, text, visual_genome, vqav2, webdataset
from .builder import REPORT, build
from .example import Example, Source, split_name

__all__ = ["READERS", "RENDERED", "REPORT", "Source", "build", "prepare_rendered", "split_name"]

READERS: dict[str, Callable[[Source], Iterable[Example]]] = {
    "table": table.read_captions,
    "questions": table.read_questions,
    "karpathy": karpathy.read,
    "coco": coco.read,
    "visual_genome": visual_genome.read,
    "vqav2": vqav2.read,
    "nlvr2": nlvr2.read,
    "webdataset": webdataset.read,
    "images": folder.read,
    "text": text.read,
}
RENDERED: dict[str, Callable[[int], Iterable[Example]]] = {  # each takes a seed
    "scenes": scenes.simple,
    "scenes_hard": scenes.hard,
    "scenes_pairs": scenes.pairs,
}


def prepare_rendered(name: str, data_dir: str) -> bool:
    """Prepares `name` if it is a rendered dataset."""
    if name in RENDERED:
        build(partial(RENDERED[name], 0), name, data_dir)
    return name in RENDERED
