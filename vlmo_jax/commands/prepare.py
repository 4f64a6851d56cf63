"""usage: vlmo prepare FORMAT [SOURCE] --name=NAME [--media=DIR] [--holdout=val:0.1,test:0.1]

FORMAT: table, questions, karpathy, coco, visual_genome, vqav2, nlvr2, webdataset, pair_list,
textcaps, msrvtt, msvd, didemo, lsmdc, webvid, images, text; or, rendered with no SOURCE: scenes,
scenes_hard, scenes_pairs, scenes_signs, scenes_posters, scenes_clips.
"""

import importlib
from functools import partial
from pathlib import Path

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError, unknown

COLUMNS = ("file", "caption", "question", "answer", "split", "scene_text", "start", "end")


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("name", "", "The dataset's name. A rendered one defaults to its FORMAT.")
    flags.text("media", "", "The folder that file paths start from; else the source's.")
    flags.text("holdout", "", "Splits to cut out of train, by picture: val:0.1,test:0.1.")
    flags.text("split", "train", "The split of examples that name none.")
    for column in COLUMNS:
        flags.text(f"{column}_column", "", f"A table's header for `{column}`.")
    flags.text("columns", "", "A table's other columns to keep with each record: a,b.")
    flags.text("ocr_from", "", "A file or folder of OCR that you already have.")
    flags.text("objects_from", "", "A file or folder of objects that you already have.")
    flags.text("protocol", "", "MSR-VTT's split lists: 9k (the default), 7k or full.")
    flags.number("max_frames", "Keep up to this many evenly spaced frames of a video; else 32.")
    flags.number("max_side", "Shrink pictures to this many pixels; else keep their bytes.")
    flags.number("seed", "The seed of a rendered dataset.")
    flags.switch("skip_broken", "Go on without missing files, and broken ones outside train.")
    flags.switch("overwrite", "Replace a dataset of this name, once the new one is whole.")
    flags.text("beam", "", "Work on Apache Beam, with these options: '--runner=FlinkRunner ...'.")
    flags.data_dir()
    format, path = [*flags.parse(arguments, most=2), "", ""][:2]
    options, data = flags.values, importlib.import_module("vlmo_jax.data")

    idle = ["media", "split", "max_frames"] if format in data.RENDERED else ["seed"]
    idle += ["media"] if format in ("images", "text", "webdataset") else []
    idle += [] if format in ("table", "questions") else [f"{c}_column" for c in COLUMNS]
    idle += [] if format == "table" else ["columns"]
    idle += [] if format == "msrvtt" else ["protocol"]
    for flag in idle:
        if options[flag].present and format in data.READERS | data.RENDERED:
            raise UserError(f"--{flag} does not apply to the format {format}. Leave it out.")

    if format in data.RENDERED:
        if path:
            raise UserError(f"{format} is rendered and takes no SOURCE. Leave out {path!r}.")
        name, read = options.name or format, partial(data.RENDERED[format], options.seed)
    elif format in data.READERS:
        if not path or not options.name:
            raise UserError(f"{format} needs a SOURCE and --name.\n{flags.usage}")
        columns = {c: header for c in COLUMNS if (header := options[f"{c}_column"].value)}
        media = _existing(options.media) if options.media else None
        split = data.split_name(options.split)
        kept = [name.strip() for name in options.columns.split(",") if name.strip()]
        source = data.Source(_existing(path), media, split, columns, options.protocol, kept)
        name, read = options.name, partial(data.READERS[format], source)
    else:
        raise unknown("format", format, [*data.READERS, *data.RENDERED])

    if options.ocr_from:
        read = partial(data.OcrIndex(_existing(options.ocr_from)).added_to, read)
    if options.objects_from:
        read = partial(data.ObjectIndex(_existing(options.objects_from)).added_to, read)
    holdout = {data.split_name(s): share for s, share in _parse_holdout(options.holdout).items()}
    folder, splits = data.build(
        read,
        name,
        options.data_dir,
        holdout,
        options.max_side,
        options.skip_broken,
        options.overwrite,
        options.max_frames,
        options.beam,
    )
    print(f"Prepared {name} in {folder}\n{data.describe(splits)}")
    if any(sizes["skipped"] for sizes in splits.values()):
        print(f"What was skipped, and why, is listed in {folder / data.REPORT}")


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path; it starts from {Path.cwd()}.")
    return path


def _parse_holdout(text: str) -> dict[str, float]:
    parts = [part.partition(":") for part in text.split(",") if text]
    try:
        shares = {split: float(share) for split, _, share in parts}
        if all(share > 0 for share in shares.values()) and sum(shares.values()) < 1:
            return shares
    except ValueError:
        pass
    raise UserError(f"--holdout takes shares that sum to under 1, as in val:0.1,test:0.1: {text!r}")
