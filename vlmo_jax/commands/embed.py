"""usage: vlmo embed SOURCE --checkpoint=CKPT --out=FILE.parquet

SOURCE is a folder of pictures and videos, a table of files and captions, or the name of a prepared
dataset. Running the same command again resumes.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands.parsing import Flags, output_file
from vlmo_jax.console import log
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.inference.small_vectors import PRECISIONS

if TYPE_CHECKING:
    from vlmo_jax.embedding.items import Items
    from vlmo_jax.embedding.writing import Summary

COLUMNS = ("file", "caption", "split", "scene_text", "start", "end")
TABLE_FLAGS = tuple(f"{column}_column" for column in COLUMNS)
FORMATS = ("table", "sidecar", "classes", "webdataset", "karpathy", "coco", "text")


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("out", "", "The Parquet file to write.")
    flags.text("format", "", f"Read SOURCE as `vlmo prepare` would: {', '.join(FORMATS)}.")
    flags.text("split", "", "Embed only this split; else all.")
    flags.text("media", "", "The folder that a table's file paths start from; else the table's.")
    for column in COLUMNS:
        flags.text(f"{column}_column", "", f"A table's header for `{column}`.")
    flags.text("columns", "", "Columns of the table or dataset to write beside the vectors: a,b.")
    flags.number("dimensions", "Keep so many of each vector's first numbers; else all.")
    flags.choice("precision", list(PRECISIONS), "Of the vectors in the file.")
    flags.switch("overwrite", "Replace a file that this command wrote, once the new one is whole.")
    flags.number("frames", "Frames to take of a clip; else the model's number, or 4.")
    flags.text("ranking", "", "With scene text: image, fusion, average or switch.")
    flags.number("image_size", "Resize the model's positions to this many pixels.")
    flags.number("batch_size", "Rows at a time; else 32 a device.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    flags.data_dir()
    flags.hosts()
    positional = flags.parse(arguments, required=["checkpoint", "out"], most=1)
    options = flags.values
    if not positional or not positional[0]:
        raise UserError(f"Name the folder, table or dataset.\n{flags.usage}")
    if not options.out.lower().endswith(".parquet"):
        raise UserError(f"--out must name a .parquet file: {options.out}")
    if options.format and options.format not in FORMATS:
        raise unknown("format", options.format, FORMATS)
    flags.join_hosts()
    embed(positional[0], options)


def embed(source: str, options: Any) -> None:
    from vlmo_jax.distributed import hosts
    from vlmo_jax.embedding.tables import TableMaker
    from vlmo_jax.embedding.writing import reserved, write_vectors
    from vlmo_jax.inference.model import open_runner

    items = _items(source, options)
    with hosts.together():
        out = output_file(options.out)
    with reserved(out, options.overwrite):
        with hosts.together():
            settings = options.image_size, options.batch_size, options.dtype, options.ranking
            run, _ = open_runner(options.checkpoint, "", *settings)
            dimensions = options.dimensions or None
            maker = TableMaker(run, items, options.frames, dimensions, options.precision)
        summary = write_vectors(maker, items, out, options.checkpoint)
    with hosts.together():
        if summary:
            length = run.config.text.length if run.config.text else 0
            _report(summary, source, out, maker.schema.names, length)


def _items(source: str, options: Any) -> "Items":
    from vlmo_jax import data
    from vlmo_jax.embedding import items

    path, split = Path(source).expanduser(), data.split_name(options.split)
    kept = [name.strip() for name in options.columns.split(",") if name.strip()]
    if not path.exists():
        if os.sep in source or "." in source or options.format:  # no dataset is named so
            raise UserError(f"{path} does not exist. Check the path; it starts from {Path.cwd()}.")
        _refuse(options, ["media", *TABLE_FLAGS], "a prepared dataset")
        return items.of_dataset(data.open_datasets([source], options.data_dir)[0], split, kept)
    if not options.format and (path.is_dir() or items.is_media(path)):
        _refuse(options, ["split", "media", "columns", *TABLE_FLAGS], "a folder without --format")
        return items.of_folder(path)

    format = options.format or "table"
    if format != "table":
        _refuse(options, ["columns", *TABLE_FLAGS], f"the format {format}")
    media = Path(options.media).expanduser() if options.media else None
    if media and not media.is_dir():
        raise UserError(f"--media must name a folder: {media}")
    columns = {name: header for name in COLUMNS if (header := options[f"{name}_column"].value)}
    to_read = data.Source(path, media=media, columns=columns, kept_columns=kept)
    return items.of_reader(format, to_read, split)


def _refuse(options: Any, names: list[str], kind: str) -> None:
    for name in names:
        if options[name].value:
            raise UserError(f"--{name} does not apply to {kind}. Leave it out.")


def _report(summary: "Summary", source: str, out: Path, columns: list[str], length: int) -> None:
    from vlmo_jax import data
    from vlmo_jax.embedding.writing import skipped_file

    if not summary.rows:
        cause = f"The first of {summary.skipped:,} bad files is {summary.first_skipped}"
        cause = data.brief(cause) if summary.skipped else "Check the path and --format."
        raise UserError(f"Nothing in {source} could be embedded. {cause}")
    resumed = f" An earlier run had done {summary.resumed:,} items." if summary.resumed else ""
    print(f"Wrote {summary.rows:,} rows to {out}: {', '.join(columns)}.{resumed}")
    if summary.cut:
        print(f"Texts cut at {length} tokens, which is all that the model reads: {summary.cut:,}.")
    if summary.skipped:
        log.warning(
            f"Skipped {summary.skipped:,}, which {skipped_file(out)} lists. The first is "
            f"{data.brief(summary.first_skipped)}"
        )
    if summary.unreadable:
        log.warning(
            f"The model's tokenizer cannot read {summary.unreadable:,} of the texts. Their vectors "
            "and scores say nothing. Use a model that knows their language."
        )
