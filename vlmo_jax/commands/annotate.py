"""usage: vlmo annotate NAME --ocr

Adds the words in each picture to a prepared dataset. If it is stopped, the same command goes on.
"""

import importlib

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.switch("ocr", "Run OCR. It needs the `ocr` extra.")
    flags.switch("overwrite", "Also replace the OCR of splits that already have some.")
    flags.data_dir()
    positional = flags.parse(arguments, required=["ocr"], most=1)
    if not positional:
        raise UserError(f"Name the dataset to annotate.\n{flags.usage}")
    data, options = importlib.import_module("vlmo_jax.data"), flags.values
    splits = data.annotate(positional[0], options.data_dir, options.overwrite)
    print(f"Annotated {positional[0]}\n{data.describe(splits)}")
