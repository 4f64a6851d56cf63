"""usage: vlmo prepare FORMAT [SOURCE] --name=NAME [--media=DIR] [--holdout=val:0.1,test:0.1]

FORMAT, for your own data: table, questions, classes, sidecar, webdataset, tfds, images, text.
For a benchmark: karpathy, coco, visual_genome, vqav2, nlvr2, pair_list, textcaps, msrvtt, msvd,
didemo, lsmdc, webvid. Rendered, with no SOURCE: scenes, scenes_hard, scenes_pairs, scenes_signs,
scenes_posters, scenes_far_signs, scenes_reading, scenes_clips.
"""

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.data import READERS, prepare, tfds
from vlmo_jax.data.preparing import COLUMNS, FEATURES
from vlmo_jax.errors import UserError


def _flags() -> Flags:
    flags = Flags(__doc__)
    flags.text("name", "", "The dataset's name. A rendered one defaults to its FORMAT.")
    flags.text("media", "", "The folder that file paths start from; else the source's.")
    flags.text("holdout", "", "Splits to cut out of train, by picture: val:0.1,test:0.1.")
    flags.text("split", "train", "The split of examples that name none. Needed if others do.")
    flags.text("caption", "", "A table's header, or a template of them: '{Title} by {Author}'.")
    for column in COLUMNS:
        flags.text(f"{column}_column", "", f"A table's header for `{column}`.")
    flags.text("query_column", "", "A table's header for the pictures that should find `file`.")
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
    if format in READERS and not (path and flags.values.name):
        raise UserError(f"{format} needs a SOURCE and --name.\n{flags.usage}")
    given = {
        name: getattr(flags.values, name) for name in flags.values if flags.values[name].present
    }
    dataset = prepare(path, format=format, **given)
    if tfds.is_registered(dataset.name):
        print(
            f"TFDS has a dataset of its own named {dataset.name}. vlmo always opens this one. With "
            f"TFDS, open it by tfds.builder_from_directory({str(dataset.folder)!r})."
        )
