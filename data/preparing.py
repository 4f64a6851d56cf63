"""`prepare`, over which `vlmo prepare` is a thin shell."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from vlmo_jax.console import log
from vlmo_jax.data.annotating.object_files import ObjectIndex
from vlmo_jax.data.annotating.ocr_files import OcrIndex
from vlmo_jax.data.archives import tfds
from vlmo_jax.data.example import Example
from vlmo_jax.data.messages import brief
from vlmo_jax.data.readers import READERS
from vlmo_jax.data.rendered import RENDERED
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.tables.memory import tables_in_memory
from vlmo_jax.data.writing.builder import DatasetExistsError, build
from vlmo_jax.data.writing.recipe import Recipe
from vlmo_jax.data.writing.writer import REPORT, describe
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.pipeline.datasets import Dataset, data_root
from vlmo_jax.storage.paths import absolute

PathLike = str | os.PathLike

TABLES = ("table", "questions")
COLUMNS = ("file", "caption", "question", "answer", "split", "scene_text", "start", "end")
FEATURES = ("image", "caption", "id")
WITHOUT_MEDIA = ("images", "text", "webdataset", "classes", "sidecar", "tfds")
FORMATS_OF = {  # each option, with the formats that read it
    **{f"{column}_column": TABLES for column in COLUMNS},
    **{f"{feature}_feature": ("tfds",) for feature in FEATURES},
    "question_column": ("questions",),
    "answer_column": ("questions",),
    "query_column": ("table",),
    "caption": ("table",),
    "columns": ("table", "tfds"),
    "protocol": ("msrvtt", "didemo"),
    "media": tuple(READERS.keys() - WITHOUT_MEDIA),
    "split": tuple(READERS.keys() - {"tfds"}),
    "max_frames": tuple(READERS),
    "seed": tuple(RENDERED),
    "ocr_from": (*READERS, *RENDERED),
    "objects_from": (*READERS, *RENDERED),
    "beam": (*READERS, *RENDERED),
}


def prepare(
    rows: Any,
    name: str = "",
    *,
    format: str = "table",
    holdout: str | Mapping[str, float] = "",
    caption: str = "",
    columns: str | Sequence[str] = (),
    max_side: int = 0,
    skip_broken: bool = False,
    overwrite: bool = False,
    data_dir: PathLike = "",
    **options: Any,
) -> Dataset:
    """Checks pictures and their captions, and stores them as the dataset `name`.

    `rows` is a list of dicts, a DataFrame, a Hugging Face dataset, a dict of those by split, or the
    path of a table. A row has a `caption`, and an `image`: a path, encoded bytes, a Pillow image or
    a uint8 array. With another `format`, such as "classes", `rows` is that format's path.

    `holdout` cuts splits out of train, as in "val:0.1,test:0.1".
    `caption` is the column of captions, or a template such as "{Title} by {Author}".
    `columns` are others to keep with each record, and `max_side` shrinks larger pictures.
    `options` are the other flags of `vlmo prepare`, such as `media` or `file_column`.

    The same call again gives the dataset that is there. Only `overwrite` replaces it.
    The result can be `config.dataset`, and `result["test"]` is a sequence of records.
    """
    options |= {"caption": caption, "columns": columns}
    options = {key: value for key, value in options.items() if value or key not in FORMATS_OF}
    _check_options(format, options)
    if not name and format not in RENDERED:
        raise UserError('The dataset needs a name, as in prepare(rows, name="shop").')
    name, root = name or format, str(absolute(data_root(os.fspath(data_dir))))
    shares, max_frames = _shares(holdout), options.get("max_frames", 0)
    try:
        read = _reader(rows, format, root, options)
        try:
            beam = options.get("beam", "")
            build(read, name, root, shares, max_side, skip_broken, overwrite, max_frames, beam)
            news = f"Prepared {name}"
        except DatasetExistsError:
            if not Recipe(shares, max_side, max_frames).made(Dataset(name, root), read()):
                raise
            news = f"Nothing has changed since {name} was prepared"
    except (UserError, OSError) as error:  # any reader's message may quote a user's file
        raise UserError(brief(str(error))) from error
    dataset = Dataset(name, root)
    splits = dataset.manifest["splits"]
    log.info(f"{news} in {dataset.folder}\n{describe(splits)}")
    if any(sizes["skipped"] or "held_out" in sizes for sizes in splits.values()):
        log.info(f"What was skipped, and why, is listed in {dataset.folder / REPORT}")
    return dataset


def _check_options(format: str, options: Mapping[str, Any]) -> None:
    if format not in READERS | RENDERED:
        raise unknown("format", format, [*READERS, *RENDERED])
    for option in options:
        if option not in FORMATS_OF:
            raise unknown("option", option, {*FORMATS_OF, *signature(prepare).parameters})
        if format not in FORMATS_OF[option]:
            raise UserError(f"--{option} does not apply to the format {format}. Leave it out.")
    if "caption" in options and "caption_column" in options:
        raise UserError("--caption and --caption_column both give the captions. Leave one out.")


def _shares(holdout: str | Mapping[str, float]) -> dict[str, float]:
    with suppress(ValueError, TypeError):
        parts: Any = holdout or {}
        if isinstance(parts, str):
            parts = [part.split(":") for part in parts.split(",")]
        shares = {split_name(split): float(share) for split, share in dict(parts).items()}
        if all(share > 0 for share in shares.values()) and sum(shares.values()) < 1:
            return shares
    raise UserError(
        f"--holdout takes shares that sum to under 1, as in val:0.1,test:0.1: {holdout!r}"
    )


def _reader(
    rows: Any, format: str, data_dir: str, options: Mapping[str, Any]
) -> Callable[[], Iterable[Example]]:
    """A function that yields the examples, anew at each call."""
    read: Callable[[], Iterable[Example]]
    if format in READERS:
        read = partial(READERS[format], _source(rows, format, data_dir, options))
    elif rows:
        raise UserError(f"{format} is rendered and takes no SOURCE. Leave out {rows!r:.200}.")
    else:
        read = partial(RENDERED[format], options.get("seed", 0))
    if "ocr_from" in options:
        read = partial(OcrIndex(_existing(options["ocr_from"])).added_to, read)
    if "objects_from" in options:
        read = partial(ObjectIndex(_existing(options["objects_from"])).added_to, read)
    return read


def _source(rows: Any, format: str, data_dir: str, options: Mapping[str, Any]) -> Source:
    split, tables = split_name(options.get("split", "")), []
    if isinstance(rows, PathLike):
        path = tfds.find(os.fspath(rows), data_dir) if format == "tfds" else _existing(rows)
    elif format in TABLES:
        path, tables = Path.cwd(), tables_in_memory(rows, split)
    else:
        raise UserError(f"The format {format} reads a path, and not a {type(rows).__name__}.")
    protocol = options.get("protocol", "")
    if format == "didemo" and "objects_from" in options and not protocol:
        protocol = "whole"
        log.warning("--objects_from describes whole videos, so they are not cut at 30 seconds.")
    named = (key for key in options if key == "caption" or key.endswith(("_column", "_feature")))
    kept = options.get("columns", ())
    if isinstance(kept, str):
        kept = [name.strip() for name in kept.split(",") if name.strip()]
    return Source(
        path,
        media=_existing(options["media"]) if "media" in options else None,
        split=split,
        columns={key.rsplit("_", 1)[0]: str(options[key]) for key in named},
        protocol=protocol,
        kept_columns=list(map(str, kept)),
        split_given=bool(split),
        needs_captions=True,
        tables=tables,
    )


def _existing(name: PathLike) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path; it starts from {Path.cwd()}.")
    return path
