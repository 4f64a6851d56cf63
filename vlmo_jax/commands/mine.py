"""usage: vlmo mine DATASET --checkpoint=CKPT

Adds a column of hard negative captions to a prepared dataset: captions of its other pictures,
which the model finds nearly right.
"""

import shlex

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model that finds them.")
    flags.text("split", "train", "The split that gets negatives, and that they come from.")
    flags.text("column", "hard_negative", "The column to write.")
    flags.text(
        "margin", "1", "How far a negative has to score below the right captions, in logits."
    )
    flags.switch("overwrite", "Replace a column of that name.")
    flags.data_dir()
    positional, options = flags.parse(arguments, required=["checkpoint"], most=1), flags.values
    if not positional:
        raise UserError(f"Name the dataset.\n{flags.usage}")
    try:
        margin = float(options.margin)
    except ValueError:
        raise UserError(f"--margin takes a number, and not {options.margin!r}.") from None

    from vlmo_jax.embedding.mining import mine

    mine(
        options.checkpoint,
        positional[0],
        options.split,
        column=options.column,
        margin=margin,
        overwrite=options.overwrite,
        data_dir=options.data_dir,
    )
    print(f"To train on them, add {shlex.quote(f'--config.negatives.column={options.column}')}")
