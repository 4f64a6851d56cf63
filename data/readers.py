"""The reader of each format. It imports a slow library, such as pyarrow, only when it is called."""

from collections.abc import Callable, Iterable

from vlmo_jax.data.archives import tfds, webdataset
from vlmo_jax.data.example import Example
from vlmo_jax.data.folders import classes, images, sidecar, text
from vlmo_jax.data.published import (
    coco,
    didemo,
    karpathy,
    lsmdc,
    msrvtt,
    msvd,
    nlvr2,
    pair_list,
    textcaps,
    visual_genome,
    vqav2,
    webvid,
)
from vlmo_jax.data.source import Source
from vlmo_jax.data.tables.examples import read_captions, read_questions

READERS: dict[str, Callable[[Source], Iterable[Example]]] = {
    "table": read_captions,
    "questions": read_questions,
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
    "images": images.read,
    "text": text.read,
}
