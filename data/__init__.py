"""Raw files to prepared datasets: one small reader for each format, and one builder."""

from vlmo_jax.data.annotating.annotate import annotate
from vlmo_jax.data.annotating.annotators import find_objects, find_words
from vlmo_jax.data.annotating.object_files import ObjectIndex
from vlmo_jax.data.annotating.ocr_files import OcrIndex
from vlmo_jax.data.archives import tfds
from vlmo_jax.data.example import Example
from vlmo_jax.data.messages import brief
from vlmo_jax.data.opening import open_dataset, open_datasets
from vlmo_jax.data.preparing import prepare
from vlmo_jax.data.readers import READERS
from vlmo_jax.data.rendered import RENDERED
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.writing.builder import build
from vlmo_jax.data.writing.writer import REPORT, describe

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
    "open_dataset",
    "open_datasets",
    "prepare",
    "split_name",
    "tfds",
]
