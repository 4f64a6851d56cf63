"""Raw files to TFDS: one small reader per format, and one builder."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from . import (
    classes,
    coco,
    didemo,
    folder,
    karpathy,
    lsmdc,
    motion,
    msrvtt,
    msvd,
    nlvr2,
    pair_list,
    scenes,
    sidecar,
    signs,
    table,
    text,
    textcaps,
    tfds,
    visual_genome,
    vqav2,
    webdataset,
    webvid,
)
from .annotate import annotate
from .annotators import find_objects, find_words
from .builder import DatasetExistsError, build
from .example import Example, Source, split_name
from .messages import brief, warn
from .object_files import ObjectIndex
from .ocr_files import OcrIndex
from .writer import REPORT, describe

__all__ = [
    "READERS",
    "RENDERED",
    "REPORT",
    "Example",
    "ObjectIndex",
    "OcrIndex",
    "Source",
    "annotate",
    "brief",
    "build",
    "describe",
    "find_objects",
    "find_words",
    "prepare_rendered",
    "split_name",
    "tfds",
    "warn",
]

READERS: dict[str, Callable[[Source], Iterable[Example]]] = {
    "table": table.read_captions,
    "questions": table.read_questions,
    "classes": classes.read,
    "sidecar": sidecar.read,
    "tfds": tfds.read,
    "karpathy": karpathy.read,
    "coco": coco.read,
    "visual_genome": visual_genome.read,
    "vqav2": vqav2.read,
    "nlvr2": nlvr2.read,
    "webdataset": webdataset.read,
    "pair_list": pair_list.read,
    "textcaps": textcaps.read,
    "msrvtt": msrvtt.read,
    "msvd": msvd.read,
    "didemo": didemo.read,
    "lsmdc": lsmdc.read,
    "webvid": webvid.read,
    "images": folder.read,
    "text": text.read,
}
RENDERED: dict[str, Callable[[int], Iterable[Example]]] = {  # each takes a seed
    "scenes": scenes.simple,
    "scenes_hard": scenes.hard,
    "scenes_pairs": scenes.pairs,
    "scenes_signs": signs.signs,
    "scenes_posters": signs.posters,
    "scenes_far_signs": signs.far_signs,
    "scenes_clips": motion.clips,
}


def prepare_rendered(name: str, data_dir: str) -> bool:
    """Prepares `name` if it is a rendered dataset."""
    if name in RENDERED:
        with suppress(DatasetExistsError):  # another process was quicker
            build(partial(RENDERED[name], 0), name, data_dir)
    return name in RENDERED
