"""usage: vlmo prepare FORMAT [SOURCE] --name=NAME [--media=DIR] [--holdout=val:0.1,test:0.1]

FORMAT, for your own data: table, questions, classes, sidecar, webdataset, tfds, images, text.
For a benchmark: karpathy, coco, visual_genome, vqav2, nlvr2, pair_list, textcaps, msrvtt, msvd,
didemo, lsmdc, webvid. Rendered, with no SOURCE: scenes, scenes_hard, scenes_pairs, scenes_signs,
scenes_posters, scenes_far_signs, scenes_reading, scenes_clips.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.console import log
from vlmo_jax.errors import UserError, unknown

if TYPE_CHECKING:
    from vlmo_jax.data import Example, Source

COLUMNS = ("file", "caption", "question", "answer", "split", "scene_text", "start", "end")
FEATURES = ("image", "caption", "id")
ONLY_FOR = {  # the flags that only some formats read
    **{f"{column}_column": ("table", "questions") for column in COLUMNS},
    **{f"{feature}_feature": ("tfds",) for feature in FEATURES},
    "columns": ("table", "tfds"),
    "protocol": ("msrvtt", "didemo"),
}
WITHOUT_MEDIA = ("images", "text", "webdataset", "classes", "sidecar", "tfds")


def _flags() -> Flags:
    flags = Flags(__doc__)
    flags.text("name", "", "The dataset's name. A rendered one defaults to its FORMAT.")
    flags.text("media", "", "The folder that file paths start from; else the source's.")
    flags.text("holdout", "", "Splits to cut out of train, by picture: val:0.1,test:0.1.")
    flags.text("split", "train", "The split of examples that name none. Needed if others do.")
    for column in COLUMNS:
        flags.text(f"{column}_column", "", f"A table's header for `{column}`.")
    for feature in FEATURES:
        flags.text(f"{feature}_feature", "", f"The feature of a TFDS dataset with the {feature}.")
    flags.text("columns", "", "Other columns or features to keep with each record: a,b.")
    flags.text("ocr_from", "", "A file or folder of OCR that you already have.")
    flags.text("objects_from", "", "A file or folder of objects that you already have.")
    flags.text("protocol", "", "MSR-VTT: 9k (default), all_captions, 7k, full. DiDeMo: 30s, whole.")
    flags.number("max_frames", "Keep up to this many evenly spaced frames of a video; else 32.")
    flags.number("max_side", "Shrink pictures to this many pixels; else keep their bytes.")
    flags.number("seed", "The seed of a rendered dataset.")
    flags.switch("skip_broken", "Go on without missing files, and broken ones outside train.")
    flags.switch("overwrite", "Replace a dataset of this name, once the new one is whole.")
    flags.text("beam", "", "Work on Apache Beam, with these options: '--runner=FlinkRunner ...'.")
    flags.data_dir()
    return flags


def main(arguments: list[str]) -> None:
    flags = _flags()
    format, path = [*flags.parse(arguments, most=2), "", ""][:2]
    from vlmo_jax import data

    options = flags.values
    if format not in data.READERS | data.RENDERED:
        raise unknown("format", format, [*data.READERS, *data.RENDERED])
    _refuse_idle_flags(format, format in data.RENDERED, options)
    if format in data.RENDERED and path:
        raise UserError(f"{format} is rendered and takes no SOURCE. Leave out {path!r}.")
    if format in data.READERS and not (path and options.name):
        raise UserError(f"{format} needs a SOURCE and --name.\n{flags.usage}")

    name = options.name or format
    holdout = {data.split_name(s): share for s, share in _parse_holdout(options.holdout).items()}
    try:
        folder, splits = data.build(
            _reader(format, path, options),
            name,
            options.data_dir,
            holdout,
            options.max_side,
            options.skip_broken,
            options.overwrite,
            options.max_frames,
            options.beam,
        )
    except (UserError, OSError) as error:  # any reader's message may quote a user's file
        raise UserError(data.brief(str(error))) from error
    print(f"Prepared {name} in {folder}\n{data.describe(splits)}")
    if any(sizes["skipped"] or "held_out" in sizes for sizes in splits.values()):
        print(f"What was skipped, and why, is listed in {folder / data.REPORT}")
    if data.tfds.is_registered(name):
        print(
            f"TFDS has a dataset of its own named {name}. vlmo always opens this one. With TFDS, "
            f"open it by tfds.builder_from_directory({str(folder)!r})."
        )


def _refuse_idle_flags(format: str, rendered: bool, options: Any) -> None:
    idle = ["media", "split", "max_frames"] if rendered else ["seed"]
    idle += ["media"] if format in WITHOUT_MEDIA else []
    idle += ["split"] if format == "tfds" else []
    idle += [flag for flag, formats in ONLY_FOR.items() if format not in formats]
    for flag in idle:
        if options[flag].present:
            raise UserError(f"--{flag} does not apply to the format {format}. Leave it out.")


def _reader(format: str, path: str, options: Any) -> Callable[[], Iterable["Example"]]:
    """A function that yields the examples, anew at each call."""
    from vlmo_jax import data

    read: Callable[[], Iterable[Example]]
    if format in data.RENDERED:
        read = partial(data.RENDERED[format], options.seed)
    else:
        read = partial(data.READERS[format], _source(format, path, options))
    if options.ocr_from:
        read = partial(data.OcrIndex(_existing(options.ocr_from)).added_to, read)
    if options.objects_from:
        read = partial(data.ObjectIndex(_existing(options.objects_from)).added_to, read)
    return read


def _source(format: str, path: str, options: Any) -> "Source":
    from vlmo_jax import data

    if format == "tfds":
        location = data.tfds.find(path, options.data_dir)
        columns = {feature: options[f"{feature}_feature"].value for feature in FEATURES}
    else:
        location = _existing(path)
        columns = {column: options[f"{column}_column"].value for column in COLUMNS}
    protocol = options.protocol
    if format == "didemo" and options.objects_from and not protocol:
        protocol = "whole"
        log.warning("--objects_from describes whole videos, so they are not cut at 30 seconds.")
    return data.Source(
        location,
        media=_existing(options.media) if options.media else None,
        split=data.split_name(options.split) if options["split"].present else "",
        columns={ours: theirs for ours, theirs in columns.items() if theirs},
        protocol=protocol,
        kept_columns=[name.strip() for name in options.columns.split(",") if name.strip()],
        split_given=bool(options["split"].present),
        needs_captions=True,
    )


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
