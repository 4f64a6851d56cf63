"""usage: vlmo annotate NAME --ocr | --objects

Adds the words or the objects in each picture or clip to a prepared dataset. If it is stopped, the
same command goes on.
"""

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.switch("ocr", "Run OCR. It needs the `ocr` extra.")
    flags.switch("objects", "Detect objects, in 8 frames of a clip. It needs the `detect` extra.")
    flags.text("detector", "facebook/detr-resnet-50", "A transformers detector: an id or a folder.")
    flags.number("detector_size", "The short side that the detector sees, in pixels; else its own.")
    flags.text("split", "", "Annotate this split alone. Only training reads objects.")
    flags.switch("overwrite", "Also replace what a split already has.")
    flags.data_dir()
    positional, options = flags.parse(arguments, most=1), flags.values
    if not positional or options.ocr == options.objects:
        raise UserError(f"Name the dataset, and one of --ocr and --objects.\n{flags.usage}")
    if options.ocr and (options["detector"].present or options.detector_size):
        raise UserError("--detector and --detector_size apply to --objects. Leave them out.")
    if options.detector_size and not 64 <= options.detector_size <= 2048:
        raise UserError("--detector_size must be from 64 to 2048.")
    from vlmo_jax import data

    name = positional[0]
    annotator = (
        data.find_words()
        if options.ocr
        else data.find_objects(options.detector, options.detector_size)
    )
    split = data.split_name(options.split)
    splits = data.annotate(name, annotator, options.data_dir, options.overwrite, split)
    print(f"Annotated {name}\n{data.describe(splits)}")
