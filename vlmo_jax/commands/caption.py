"""usage: vlmo caption CKPT FILE... [--beams=3]

Prints a line for each picture or video: its name, a tab and a caption. Of a video it reads the
middle frame. CKPT is a model that was trained with loss.caption.
"""

import sys
from pathlib import Path

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.beams()
    flags.number("batch_size", "Files at a time; else 32 a device.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    positional = flags.parse(arguments, most=len(arguments))
    options = flags.values
    if len(positional) < 2:
        raise UserError(f"Name a checkpoint, and then at least one file.\n{flags.usage}")
    checkpoint, *files = positional
    for file in files:
        if Path(file).is_dir():
            raise UserError(f"{file} is a folder. Name its files, as in {Path(file, '*.jpg')}.")
        if not Path(file).exists():
            raise UserError(f"There is no file {file}.")

    from vlmo_jax.inference.captioner import BEAMS, caption_row, check_captioning, write_captions
    from vlmo_jax.inference.model import open_runner

    run, _ = open_runner(checkpoint, batch_size=options.batch_size, dtype=options.dtype)
    beams, unread = options.beams or BEAMS, 0
    check_captioning(run, beams)
    for start in range(0, len(files), run.batch_size):
        names, rows = [], []
        for file in files[start : start + run.batch_size]:
            try:
                rows.append(caption_row(run, file))
                names.append(file)
            except (UserError, OSError) as error:  # the other files still get their captions
                print(f"warning: {error}", file=sys.stderr)
                unread += 1
        for name, caption in zip(names, write_captions(run, rows, len(rows), beams), strict=True):
            # A tab or a line break in a name would pass for the start of another field.
            print(name if name.isprintable() else ascii(name), caption, sep="\t", flush=True)
    if unread:
        raise UserError(f"{unread} of the {len(files)} files could not be read.")
